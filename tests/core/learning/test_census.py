import numpy as np
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal
from manyclass_core.engine.plan import State
from manyclass_core.engine.work import Shard, Work, perform
from manyclass_core.errors import InputError
from manyclass_core.learning.census import take_census
from manyclass_core.learning.split import split
from manyclass_core.settings import Settings
from tests.core.learning.fitting import blobs, fit


def splits(shards):
    state = State(Settings(), len(shards))
    works = [Work(shard, state.board, state.board.versions, 0, 0) for shard in shards]
    rounds = take_census(state)
    task = next(rounds)
    with pytest.raises(StopIteration):
        rounds.send([perform(task, work) for work in works])
    return [split(work) for work in works]


def held_out(rows, count):
    """Whether each row validates."""
    held = np.zeros(len(rows), bool)
    for index, part in enumerate(splits(deal(rows, count))):
        held[index + count * part.held_out.rows] = True
    return held


def test_every_class_keeps_a_row_to_learn_from():
    X, y = blobs(3000, 2000, 4)
    held = held_out(as_rows(X, y), 4)
    assert 200 < held.sum() < 500
    assert set(y[~held]) == set(y)


def test_the_split_is_the_same_however_rows_are_sharded():
    rows = as_rows(*blobs(1000, 50, 4))
    assert (held_out(rows, 1) == held_out(rows, 7)).all()


@pytest.mark.parametrize("X", [blobs(500, 2, 4)[0], [f"row {i}" for i in range(500)]])
def test_copies_of_a_row_stay_on_one_side(X):
    y = np.arange(500) % 20
    held = held_out(as_rows([*X, *X, *X], np.tile(y, 3)), 3).reshape(3, -1)
    assert held.any()
    assert (held == held[0]).all()


def test_a_group_stays_on_one_side():
    groups = np.arange(1000) % 7
    held = held_out(as_rows(*blobs(1000, 10, 4), groups=groups), 2)
    assert held.any()
    assert not set(groups[held]) & set(groups[~held])


def test_given_validation_rows_hold_nothing_out_and_skip_unknown_classes():
    X, y = blobs(200, 5, 4)
    [part] = splits(deal(as_rows(X, y), 1, as_rows(X[:3], [0, 77, 4])))
    assert (len(part.train), part.valid.codes.tolist()) == (200, [0, 4])
    assert (part.valid_features == X[[0, 2]]).all()


def test_one_class_is_refused():
    with pytest.raises(InputError, match="every row has the label 'a'"):
        fit(np.eye(3), ["a"] * 3)


def test_no_rows_are_refused():
    with pytest.raises(InputError, match="no labelled rows"):
        splits(deal(as_rows(np.eye(2), [0, 1])[:0], 4))


def test_shards_of_different_widths_are_refused():
    with pytest.raises(InputError, match="different widths: 2 and 3"):
        splits([Shard(0, as_rows(np.eye(2), [0, 1])), Shard(1, as_rows(np.eye(3), [0, 1, 2]))])


def test_validation_rows_of_another_width_are_refused():
    with pytest.raises(InputError, match="validation rows are 3 features wide"):
        fit(np.eye(2), [0, 1], valid=(np.eye(3), [0, 1, 0]))
