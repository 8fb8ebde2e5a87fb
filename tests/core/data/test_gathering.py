import mmap

import numpy as np
import pytest

from manyclass_core.data import gathering
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import read_rows
from manyclass_core.io import spill
from tests.core.data.plain import features, labels

NUMBERS = range(9)
FILES = {
    "dense.csv": "id,a,w,label\n" + "".join(f"r{n},{n},{n / 2},{9 - n}\n" for n in NUMBERS),
    "text.csv": "text,w,label\n" + "".join(f"{'é' * n},1,{'007'[n % 3 :]}\n" for n in NUMBERS),
    "sparse.svm": "".join(f"{n},{n % 2 - 2}{f' 3:{n} 8:1' * (n % 3)}\n" for n in NUMBERS),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("part", [(0, 1), (1, 2)])
def test_rows_too_many_for_memory_lie_in_files_and_are_the_same(
    tmp_path, tiny_blocks, monkeypatch, name, part
):
    (path := tmp_path / name).write_text(FILES[name])
    options = ReadOptions(weight="w" if path.suffix == ".csv" else None)
    held = read_rows(path, options, part)
    monkeypatch.setattr(gathering, "_IN_MEMORY", 0)
    monkeypatch.setattr(spill, "_IN_MEMORY", 0)
    filed = read_rows(path, options, part)
    assert isinstance(filed.labels.codes.values.base, mmap.mmap)
    assert (features(filed), labels(filed)) == (features(held), labels(held))
    assert filed.labels.names.tolist() == held.labels.names.tolist()
    assert np.array_equal(filed.weights, held.weights) and filed.columns == held.columns
    assert (filed.ids and filed.ids.tolist()) == (held.ids and held.ids.tolist())
