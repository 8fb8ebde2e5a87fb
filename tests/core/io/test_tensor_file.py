import os
import stat

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from manyclass_core.errors import InputError
from manyclass_core.io.tensor_file import DTYPES, load_tensors, save_tensors

ARRAYS = {name: np.arange(6).reshape(2, 3).astype(dtype) for name, dtype in DTYPES.items()} | {
    "scalar": np.array(2.5),
    "empty": np.empty((0, 4), np.float32),
    "strided é": np.arange(24.0).reshape(4, 6).T[::2],
    "long": np.arange(700_001, dtype=np.int32),
}


def plain(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("mapped", [True, False])
def test_the_library_reads_our_files_and_we_read_its(tmp_path, mapped, durable):
    save_tensors(tmp_path / "ours", ARRAYS, {"a": "b"}, durable)
    assert plain(load_file(tmp_path / "ours")) == plain(ARRAYS)
    save_file(load_file(tmp_path / "ours"), tmp_path / "its", {"a": "b"})
    for name in ("ours", "its"):
        arrays, metadata = load_tensors(tmp_path / name, mapped)
        assert (plain(arrays), metadata) == (plain(ARRAYS), {"a": "b"})
        assert all(array.flags.aligned for array in arrays.values())


def test_any_durable_file_is_checked(tmp_path):
    save_tensors(path := tmp_path / "checkpoint", ARRAYS)
    content = bytearray(path.read_bytes())
    content[2_000_000] ^= 4
    path.write_bytes(content)
    with pytest.raises(InputError, match="checkpoint: damaged"):
        load_tensors(path)


@pytest.mark.parametrize("length", [9, 100_000])
def test_a_file_with_no_checksum_is_refused_if_it_changes_while_it_is_read(tmp_path, length):
    def overwrite(metadata):
        with path.open("wb") as file:
            file.write((tmp_path / "other").read_bytes())
        return False

    save_file({"x": np.zeros(100_000)}, path := tmp_path / "old")
    save_file({"x": np.ones(length)}, tmp_path / "other")
    os.utime(path, (0, 0))
    with pytest.raises(InputError, match="written to while it was being read"):
        load_tensors(path, mapped=False, needs_checksum=overwrite)


def test_the_content_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    def fsync(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), (tmp_path / "file").exists()))

    synced = []
    monkeypatch.setattr(os, "fsync", fsync)
    save_tensors(tmp_path / "scratch", {}, durable=False)
    save_tensors(tmp_path / "file", {})
    assert synced == [(False, False), (True, True)]
