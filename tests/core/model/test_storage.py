import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from xxhash import xxh3_64

from manyclass_core.errors import InputError
from manyclass_core.io.replacing import replacing
from manyclass_core.io.tensor_file import load_tensors, save_tensors
from manyclass_core.model.enrolment import SparseEnrolment
from manyclass_core.model.familiarity import Familiarity
from manyclass_core.model.model import Model


@pytest.fixture
def path(random_model, tmp_path):
    random_model().save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "classes",
    [np.array([16777216, 16777217, 9007199254740993]), np.array(["", "007", "字\n\0"], object)],
)
def test_a_saved_model_opens_whole(random_model, path, classes):
    model = replace(
        random_model(classes=3),
        classes=classes,
        enrolment=SparseEnrolment(0.1),
        familiarity=Familiarity(np.arange(5.0), np.arange(30.0)),
        reject=0.05,
    )
    model.save(path)
    opened = Model.load(str(path))
    assert opened.classes.tolist() == classes.tolist()
    assert (opened.enrolment, opened.reject) == (SparseEnrolment(0.1), 0.05)
    np.testing.assert_equal(opened.to_arrays(), model.to_arrays())
    np.testing.assert_equal(load_file(path), model.to_arrays())


def test_arrays_are_shared_and_files_are_mapped_on_request(random_model, path):
    model = random_model()
    assert Model.from_arrays(model.to_arrays()).weights is model.weights
    mapped, copied = Model.load(path, mapped=True), Model.load(path)
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(model.weights.tobytes()))
        file.write(bytes(4))
    assert mapped.weights[0, 0] == 0 != copied.weights[0, 0]


@pytest.mark.parametrize("classes", [50, 2])
def test_a_loaded_model_is_deaf_to_a_copy_over_its_file(random_model, path, classes):
    model, other = Model.load(path), random_model(classes=classes)
    before = {name: array.tobytes() for name, array in model.to_arrays().items()}
    replace(other, weights=-other.weights).save(path.with_name("other"))
    shutil.copyfile(path.with_name("other"), path)
    assert {name: array.tobytes() for name, array in model.to_arrays().items()} == before
    assert not model.weights.flags.writeable


@pytest.mark.parametrize("int8", [False, True])
def test_every_flipped_bit_is_refused(random_model, path, int8):
    random_model(classes=2, width=2).save(path, int8)
    with path.open("r+b", buffering=0) as file:
        for place, byte in enumerate(path.read_bytes()):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), place)
                with pytest.raises(InputError, match=r"model\.safetensors: "):
                    Model.load(path, mapped=bit == place % 8)
            os.pwrite(file.fileno(), bytes([byte]), place)
    assert len(Model.load(path).classes) == 2


def test_a_model_that_has_lost_its_checksum_is_refused(path):
    arrays, metadata = load_tensors(path, mapped=False)
    save_file(arrays, path, metadata)
    with pytest.raises(InputError, match="damaged"):
        Model.load(path)


def test_a_model_is_always_saved_as_the_same_bytes(random_model, path):
    first = path.read_bytes()
    for _ in range(10):
        Model.load(path).save(path)
        assert path.read_bytes() == first


def test_the_checksum_is_as_documented(path):
    with safe_open(path, "numpy") as file:
        stated = file.metadata()["checksum"]
    assert xxh3_64(path.read_bytes().replace(stated.encode(), b"0" * 16, 1)).hexdigest() == stated


def test_a_model_can_be_saved_over_its_own_file(path):
    model = Model.load(path)
    replace(model, bias=model.bias + 1).save(path)
    assert (Model.load(path).bias == model.bias + 1).all()


def test_int8_weights_take_a_quarter_of_the_room(random_model, path):
    model = random_model(classes=500, width=64)
    model.weights[7] = 0
    model.save(path, int8=True)
    assert load_file(path)["weights"].nbytes == model.weights.nbytes / 4
    error = np.abs(Model.load(path).weights - model.weights).max(axis=1)
    assert (error <= np.abs(model.weights).max(axis=1) / 253).all()


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_truncated_file_is_refused(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"model\.safetensors: cut short"):
        Model.load(path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda arrays, metadata: metadata.clear(), "not a manyclass model"),
        (lambda arrays, metadata: metadata.update(format_version="99"), "upgrade manyclass"),
        (lambda arrays, metadata: arrays.pop("bias"), "'bias' is missing"),
        (lambda arrays, metadata: arrays.update(bias=np.ones(2)), "differ in length"),
        (lambda arrays, metadata: arrays.update(weights=np.ones((50, 3))), "its basis has"),
    ],
)
def test_a_foreign_file_is_refused(path, damage, cause):
    content = load_tensors(path)
    damage(*content)
    save_tensors(path, *content)
    with pytest.raises(InputError, match=cause):
        Model.load(path)


def test_a_missing_file_or_folder_is_named(random_model, tmp_path):
    with pytest.raises(InputError, match="absent: no such file"):
        Model.load(tmp_path / "absent")
    with pytest.raises(OSError, match="absent/model: No such file"):
        random_model().save(tmp_path / "absent/model")
    with pytest.raises(InputError, match="not a regular file"):
        random_model().save(tmp_path)


def test_files_get_the_permissions_of_any_other_and_keep_them(path):
    (ordinary := path.with_name("ordinary")).touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    Model.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o640


def test_saving_through_a_link_keeps_the_link(random_model, path):
    (link := path.with_name("current")).symlink_to(path.name)
    random_model(classes=4).save(link)
    assert link.is_symlink()
    assert len(Model.load(path).classes) == 4


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
