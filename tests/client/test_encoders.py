"""Real pretrained encoders, of text and of images, from the commands and from Python."""

import base64
import io
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from manyclass import Client, InputError, ManyClassClassifier, Model, WorkerFiles
from manyclass_core.data.images import decoded
from manyclass_core.data.ragged import Strings
from manyclass_core.model.pretrained import encoder as encoders
from manyclass_core.model.pretrained.cache import VectorCache
from manyclass_core.model.pretrained.encoder import Pretrained
from manyclass_core.model.pretrained.files import Files
from tests.client.commands import best, run, service

SentenceTransformer = pytest.importorskip("sentence_transformers").SentenceTransformer
Image = pytest.importorskip("PIL.Image")

TEXT, IMAGE = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
THINGS = {
    "animal": ["dog", "cat", "horse", "sheep", "lion", "rabbit"],
    "fruit": ["apple", "pear", "banana", "cherry", "lemon", "plum"],
    "vehicle": ["car", "bus", "truck", "train", "tractor", "van"],
}
TABLE = pd.DataFrame(
    [
        (f"{word} {thing}", label)
        for label in THINGS
        for thing in THINGS[label]
        for word in ("a", "my")
    ],
    columns=["text", "label"],
)
# They share no word with the rows.
UNSEEN = ["wolf", "mango", "motorbike"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYCLASS_CACHE", str(tmp_path_factory.getbasetemp() / "vectors"))


def copy_of(name, folder):
    return Path(shutil.copytree(Files.fetch(name, None).folder, folder))


def test_a_text_encoder_serves_every_command(cluster):
    TABLE.to_csv("rows.csv", index=False)
    Path("classes.csv").write_text("label,text\ninstrument,a musical instrument\n")
    Path("more.csv").write_text("label,text\ncolour,a colour such as red or green\n")
    remote = f"--server {cluster.address} --token {cluster.token} --shards 2"
    run(f"train rows.csv --encoder {TEXT} --classes classes.csv --out model {remote}")
    assert best(run("predict model", "\n".join([*UNSEEN, "violin"]))) == [*THINGS, "instrument"]
    assert json.loads(run("evaluate model rows.csv --json"))["top1"] == 1
    revision = Files.fetch(TEXT, None).folder.name
    assert json.loads(run("inspect model --json"))["encoder"] == f"{TEXT}@{revision}"

    run("add-classes model --classes more.csv --out larger")
    Path("tools.csv").write_text("text,label\nhammer,tool\nwrench,tool\nchisel,tool\n")
    run(f"train tools.csv --init larger --out larger {remote}")
    run("export larger --format int8 --out small")
    asked = {"rows": [*UNSEEN, "purple", "screwdriver"], "k": 1}
    answer = service("small").post("/api/v1/top_k", json=asked).json()["predictions"]
    assert [own["labels"] for own in answer] == [[own] for own in (*THINGS, "colour", "tool")]
    with pytest.raises(InputError, match="pretrained encoder needs manyclass"):
        run("export model --out model.onnx")
    with Client(cluster) as client, pytest.raises(InputError, match="need the rows here"):
        client.train(WorkerFiles("rows.csv"), encoder=TEXT)


def test_the_vectors_are_the_encoders_own_with_its_prompt_and_length_limit():
    folder = copy_of(TEXT, "encoder")
    settings = {"prompts": {"topic": "The topic: "}, "default_prompt_name": "topic"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    texts = ["a dog", "", "one two three four five six seven", "a dog"]
    vectors = Pretrained.named(folder).vectors(Strings.of(texts))
    np.testing.assert_allclose(vectors, SentenceTransformer(str(folder)).encode(texts), atol=5e-3)
    assert not np.allclose(vectors, Pretrained.named(TEXT).vectors(Strings.of(texts)), atol=2e-2)


def test_a_changed_or_missing_encoder_is_refused_and_a_moved_one_is_found(monkeypatch):
    folder = copy_of(TEXT, "encoder")
    model = ManyClassClassifier(encoder="encoder").fit(TABLE[["text"]], TABLE.label).model_
    moved = folder.rename("moved")
    encoders._files.cache_clear()
    with pytest.raises(InputError, match=r"there is no folder .*encoder; set MANYCLASS_ENCODER"):
        model.top_k(["a dog"])
    monkeypatch.setenv("MANYCLASS_ENCODER", "moved")
    assert model.top_k(["a dog"], 1)[0] == "animal"
    (moved / "sentence_bert_config.json").write_text('{"max_seq_length": 3}')
    encoders._files.cache_clear()
    with pytest.raises(InputError, match="moved holds a different encoder"):
        model.top_k(["a dog"])  # though its vector is in the cache


def test_no_code_of_an_encoder_is_run_and_no_pickle_is_loaded():
    folder = copy_of(TEXT, "encoder")
    (folder / "own.py").write_text("open('ran', 'w')\nclass Module: pass")
    (folder / "modules.json").write_text('[{"idx":0, "name":"0", "path":"", "type":"own.Module"}]')
    with pytest.raises(InputError, match="cannot be run"):
        Pretrained.named(folder).load()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickles are never loaded"):
        Pretrained.named(folder)
    assert not Path("ran").exists()


def test_each_distinct_text_is_encoded_once_unless_the_cache_is_off(monkeypatch):
    encoder, asked = Pretrained.named(TEXT), []
    network = encoders._network(encoder)
    monkeypatch.setattr(
        encoders, "_network", lambda _: lambda own: network(asked.extend(own) or own)
    )
    monkeypatch.setenv("MANYCLASS_CACHE", "cache")
    first = encoder.vectors(Strings.of(["b", "a a", "b"]))
    second = encoder.vectors(Strings.of(["c", "b", "a a"]))
    assert asked == [b"a a", b"b", b"c"] and (first[:2] == second[1:]).all()
    assert [own.stat().st_mode & 0o077 for own in (Path("cache"), *Path("cache").iterdir())] == [
        0,
        0,
    ]
    monkeypatch.setenv("MANYCLASS_CACHE", "off")
    encoder.vectors(Strings.of(["c"]))
    assert asked[3:] == [b"c"] and not Path("off").exists()


def test_the_cache_drops_its_oldest_vectors_and_is_given_up_if_damaged(capsys):
    cache, keys = VectorCache(path := Path("vectors"), 1 << 20), [b"%d" % n for n in range(2000)]
    for start in range(0, 2000, 100):
        cache.put(dict.fromkeys(keys[start : start + 100], bytes(1536)))
    kept = dict(cache.get(keys))
    assert keys[-1] in kept and keys[0] not in kept and path.stat().st_size < 1.3 * (1 << 20)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM vectors").fetchone() == (len(kept),)
    path.write_bytes(b"damaged" * 1000)
    assert not dict(cache.get(keys)) and "not using vectors" in capsys.readouterr().err


def test_a_model_with_cached_vectors_predicts_offline_and_without_pytorch(monkeypatch):
    ManyClassClassifier(encoder=TEXT).fit(TABLE.text, TABLE.label).model_.save("model")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "import sys, manyclass; print(*manyclass.Model.load('model').top_k(['a dog'], 1)[0][0])"
    code += "; assert 'torch' not in sys.modules"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "animal\n"


def stripes(upright, width):
    across = np.arange(64)[:, None].repeat(64, 1) // width % 2 * 255
    return Image.fromarray((across.T if upright else across).astype(np.uint8))


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in ("across", "upright"):
        (folder / name).mkdir()
        for width in (3, 5, 8):
            stripes(name == "upright", width).save(folder / name / f"{width}.png")
    (folder / "README.txt").write_text("Stripes.")
    return folder


def test_an_image_encoder_takes_folders_paths_and_bytes(photos, cluster):
    remote = f"--server {cluster.address} --token {cluster.token} --shards 2"
    run(f"train {photos} --encoder {IMAGE} --out model {remote}")
    Path("new").mkdir()
    stripes(True, 6).save("new/upright.png")
    (turn := Image.Exif())[0x0112] = 6
    stripes(True, 6).save("new/turned.png", exif=turn)
    predicted = run("predict model new")
    assert best(predicted) == ["across", "upright"] and '"new/turned.png"' in predicted
    Path("new/paths.csv").write_text("size,file\n1,upright.png\n2,turned.png\n")
    cells = [{"bytes": Path("new/turned.png").read_bytes(), "path": None}]
    pd.DataFrame({"image": cells, "label": "across"}).to_parquet("hub.parquet")
    assert best(run("predict model new/paths.csv")) == ["upright", "across"]
    assert json.loads(run("evaluate model hub.parquet --json"))["top1"] == 1
    assert Model.load("model").top_k([Path("new/upright.png")], 1)[0] == "upright"

    post, content = service("model").post, Path("new/upright.png").read_bytes()
    for answer in (
        post("/api/v1/top_k", json={"rows": [base64.b64encode(content).decode()]}),
        post("/api/v1/top_k", content=content, headers={"Content-Type": "image/png"}),
    ):
        assert answer.json()["predictions"][0]["labels"][0] == "upright"
    for row in ("new/upright.png", {"image": {"path": "new/upright.png"}}):
        assert post("/api/v1/top_k", json={"rows": [row]}).status_code == 422

    Path("new/cut.png").write_bytes(content[:-40])
    with pytest.raises(InputError, match=r"new/cut\.png: a broken image"):
        run("predict model new")
    with pytest.raises(InputError, match="an image, which needs an --encoder"):
        run(f"train {photos}/across --out other --server {cluster.address} --token {cluster.token}")


def test_images_go_beside_other_columns_and_may_be_missing(photos):
    paths = sorted(photos.glob("*/*.png"))
    X = pd.DataFrame(
        {"photo": [*map(str, paths), None, None], "shop": pd.Categorical([*"aaaaaabb"])}
    )
    y = [path.parent.name for path in paths] + ["none"] * 2
    classifier = ManyClassClassifier(encoder=IMAGE).fit(X, y)
    assert classifier.predict(X).tolist() == y and classifier.predict(X[-1:]) == "none"


def test_deep_and_transparent_images_look_as_they_should():
    deep = Image.fromarray(np.full((4, 4), 0x8000, np.uint16))
    assert decoded(saved(deep)).getpixel((0, 0)) == (128, 128, 128)
    assert decoded(saved(Image.new("RGBA", (4, 4)))).getpixel((0, 0)) == (255, 255, 255)
    with pytest.raises(InputError, match="the image is 1 × 300; the limits are"):
        decoded(saved(Image.new("L", (1, 300))))
