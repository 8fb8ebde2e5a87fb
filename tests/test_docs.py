"""The manual agrees with the product: its examples run, its commands parse and its links lead."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from typer.main import get_command

from manyclass.cli.app import app
from tests.core.fitting import blobs, fit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```", page.read_text(), re.S | re.M
    )


def pages(wanted=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(wanted, PAGES)), ids=lambda page: page.name)


@pages(lambda page: blocks(page, "python"))
def test_python_examples_run(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if "import torch" in code:
        pytest.importorskip("torch")
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def runs_alone(script):
    """Whether it is all commands of ours that end by themselves, with no placeholders."""
    commands = [line.partition(" #")[0] for line in script.splitlines()]
    ours = r"(echo .* \| )?manyclass (?!server|worker|serve|.*\b(DATA|DIR)\b)"
    return all(re.match(ours, command) for command in commands)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The files that the manual's commands name."""
    folder = tmp_path_factory.mktemp("samples")
    X, y = blobs(600, 12, 3, noise=0.2)
    labels, texts = [f"SKU-{code}" for code in y], [f"how to boil egg{code}" for code in y]
    table = pd.DataFrame({"vector": list(X), "label": labels, "sku": labels, "photo": range(600)})
    table["listing"] = table.photo // 2
    for name in ("train", "test", "more", "rows", "recent", "embeddings"):
        table.to_parquet(folder / f"{name}.parquet")
    table[:20].assign(label="SKU-99").to_parquet(folder / "new.parquet")
    for name in ("train", "rows"):
        np.savez(folder / f"{name}.npz", X=X / np.linalg.norm(X, axis=1, keepdims=True), y=y)
    np.save(folder / "X.npy", X)
    dump_svmlight_file(X, y, str(folder / "train.svm"))
    (folder / "y.txt").write_text("\n".join(labels))
    (folder / "more.txt").write_text("SKU-1\nSKU-2\n")
    (folder / "names.csv").write_text("old,new\nSKU-1,SKU-2\n")
    (folder / "questions.txt").write_text(
        "".join(map("__label__{} {}\n".format, labels, texts, strict=True))
    )
    (folder / "questions").mkdir()
    products = pd.DataFrame({"title": texts, "brand": "acme", "sku": labels})
    products.to_csv(folder / "products.csv")
    products.assign(body="soft", tags=products.sku + "|eggs").to_csv(folder / "questions/1.csv.gz")
    fit(X, labels).best.save(folder / "model.safetensors")
    shutil.copy(folder / "model.safetensors", folder / "dense.safetensors")
    fit(texts, labels).best.save(folder / "cooking.safetensors")
    return folder


@pages(lambda page: any(map(runs_alone, blocks(page, "sh"))))
def test_shell_examples_run(page, samples, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for number, script in enumerate(filter(runs_alone, blocks(page, "sh"))):
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=shutil.copytree(samples, tmp_path / str(number)),
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr


@pages(lambda page: "manyclass " in "".join(blocks(page, "sh")))
def test_shell_examples_name_real_commands_and_flags(page):
    commands = get_command(app).commands
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    for call in re.findall(
        r"(?:^|[ (/])manyclass ([a-z][^\n|)]*)", re.sub(" #.*", "", script), re.M
    ):
        name, *words = call.split()
        flags = {flag for one in commands[name].params for flag in one.opts + one.secondary_opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("docs/benchmarks/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []
