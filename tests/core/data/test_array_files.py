import gzip

import numpy as np
import pytest
from scipy import sparse

from manyclass_core.data.objects import as_rows
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import is_mapped, read_rows
from manyclass_core.errors import InputError
from manyclass_core.io.tensor_file import save_tensors
from tests.core.data.plain import features, labels
from tests.core.data.saving import saved

X = np.arange(12).reshape(4, 3)
y = np.array(["b", "a", "b", "é"])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i1", "u8", "?"])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_of_any_real_dtype_is_read(read, save, dtype):
    rows = read(saved(save, X=np.asfortranarray(X.astype(dtype)), y=y), ".npz")
    assert (features(rows), labels(rows)) == (X.astype(dtype).tolist(), [[name] for name in y])


def test_a_part_of_an_uncompressed_archive_is_a_view_of_the_file(tmp_path):
    np.savez(path := tmp_path / "data.npz", X=X.astype("u1"), y=y)
    rows = read_rows(path, part=(1, 2))
    assert is_mapped(path) and labels(rows) == [["a"], ["é"]]
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(bytes(range(12))) + 3)
        file.write(b"\x63")
    assert features(rows) == [[99, 4, 5], [9, 10, 11]]
    np.savez_compressed(other := tmp_path / "small.npz", X=X, y=y)
    assert not is_mapped(other)


@pytest.mark.parametrize("value", [np.nan, 1e39, -np.inf])
def test_a_bad_value_is_named_by_file_row_and_column_by_the_part_that_holds_it(tmp_path, value):
    matrix = np.ones((100_000, 3))
    matrix[99_999, 1] = value
    np.savez(path := tmp_path / "bad.npz", X=matrix, y=np.arange(len(matrix)))
    assert len(read_rows(path, part=(0, 2))) == 50_000
    with pytest.raises(InputError, match=r"bad\.npz: row 100000, column 2: "):
        read_rows(path, part=(1, 2))


def test_flags_name_an_archives_arrays(read):
    content = saved(np.savez, e=X, k=y, w=[1, 2, 3, 4], g=[5, 5, 6, 6], n=[9, 8, 7, 6])
    rows = read(content, ".npz", columns=["e"], label="k", weight="w", group="g", id="n")
    assert (rows.weights.tolist(), rows.ids.tolist()) == ([1, 2, 3, 4], ["9", "8", "7", "6"])
    assert rows.groups[0] == rows.groups[1] != rows.groups[2]


@pytest.mark.parametrize(
    "content",
    [
        saved(np.save, y),
        "\ufeffb\r\na \r\nb\r\né\r\n\r\n".encode(),
        ",Label\n0,b\n1,a\n2,b\n3,é\n".encode(),
    ],
    ids=["npy", "lines", "table"],
)
def test_a_matrix_takes_its_labels_from_a_file(read, tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    rows = read(saved(np.save, X), ".npy", labels_file=str(tmp_path / "labels"))
    assert (features(rows), labels(rows)) == (X.tolist(), [[name] for name in y])
    for count in (3, 5):
        with pytest.raises(InputError, match=f"labels: 4 labels for {count} rows"):
            read(saved(np.save, np.ones((count, 2))), ".npy", labels_file=str(tmp_path / "labels"))


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_scipys_archives_are_sparse_rows(read, layout):
    content = saved(sparse.save_npz, layout([[0, 2.0], [0, 0], [3, 4]]))
    assert features(read(content, ".npz", labelled=False)) == [[(1, 2)], [], [(0, 3), (1, 4)]]


def test_gzipped_arrays_and_tensor_files_are_read(read, tmp_path):
    assert features(read(gzip.compress(saved(np.savez, X=X, y=y)), ".npz.gz")) == X.tolist()
    save_tensors(path := tmp_path / "shard", as_rows(X, y).to_arrays())
    assert is_mapped(path) and labels(read_rows(path, part=(0, 3))) == [["b"], ["é"]]
    save_tensors(path, {"weights": X, "bias": X[0]})
    with pytest.raises(InputError, match="holds no rows"):
        read_rows(path, ReadOptions(labelled=False))


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (saved(np.savez, X=X, y=y.astype(object)), ".npz", "y: holds pickled objects"),
        (saved(np.savez, X=X, k=y), ".npz", "no array named 'y' among 'X', 'k'"),
        (saved(np.savez, X, y), ".npz", "no array named 'X' among 'arr_0', 'arr_1'"),
        (saved(np.savez, X=X, y=y[:3]), ".npz", "4 rows but 3 labels"),
        (saved(np.savez, X=X[:0], y=y[:0]), ".npz", "there are no rows"),
        (saved(np.savez, X=X, y=y)[:-30], ".npz", "archive .* cut short"),
        (saved(np.save, X)[:-1], ".npy", "cut short"),
        (saved(np.save, X).replace(b"(4, 3), }       ", b"(4000000000, 3)}"), ".npy", "cut short"),
        (saved(np.save, X), ".npy", "holds no labels; give them with --labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_arrays_are_refused_with_the_cause(read, content, suffix, message):
    with pytest.raises(InputError, match=f"data{suffix}: .*{message}"):
        read(content, suffix)
