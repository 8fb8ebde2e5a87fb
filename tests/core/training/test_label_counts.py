from collections import defaultdict
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal
from manyclass_core.engine.plan import State
from manyclass_core.engine.work import Shard, Work
from manyclass_core.errors import InputError
from manyclass_core.recipes.dense.origin import find_origin
from manyclass_core.settings import Settings
from manyclass_core.training.folds import choose_folds
from manyclass_core.training.label_counts import count_labels
from manyclass_core.training.split import split
from tests.core.fitting import blobs, fit


def played(rounds, shards):
    """What a part of a plan returns."""
    updates, versions = None, defaultdict(count().__next__)
    try:
        while task := rounds.send(updates):
            updates = [task.perform(Work(shard, versions, 0, 0)) for shard in shards]
    except StopIteration as end:
        return end.value


def counted(shards):
    return played(count_labels(State(Settings(), len(shards))), shards)


def splits(shards):
    run = State(Settings(), len(shards))
    data = played(count_labels(run), shards)
    grid = played(find_origin(run), shards)[1] if data.kind == "dense" else None
    rule = played(choose_folds(run, data, grid), shards)[0]
    return [split(Work(replace(own, derived={}), defaultdict(int), 0, 0), rule) for own in shards]


def held_out(rows, count):
    """Whether each row validates."""
    held = np.zeros(len(rows), bool)
    for index, part in enumerate(splits(deal(rows, count))):
        held[index + count * part.held_out.rows] = True
    return held


def test_every_class_keeps_a_row_to_learn_from():
    X, y = blobs(3000, 2000, 4)
    held = held_out(as_rows(X, y), 4)
    assert held.sum() == 500  # half of the rows that classes can spare
    assert set(y[~held]) == set(y)


def test_the_split_is_the_same_however_rows_are_sharded():
    rows = as_rows([f"row {i}" for i in range(1000)], np.arange(1000) % 50)
    assert (held_out(rows, 1) == held_out(rows, 7)).all()


@pytest.mark.parametrize("X", [blobs(500, 2, 4)[0], [f"row {i}" for i in range(500)]])
def test_copies_of_a_row_stay_on_one_side(X):
    y = np.arange(500) % 20
    held = held_out(as_rows([*X, *X, *X], np.tile(y, 3)), 3).reshape(3, -1)
    assert held.any()
    assert (held == held[0]).all()


@pytest.mark.parametrize("offset", [0, 1e4])
def test_near_copies_of_a_vector_stay_on_one_side(offset):
    X, y = blobs(500, 20, 32)
    noise = 1e-3 * np.random.default_rng(0).normal(size=(1500, 32))
    held = held_out(as_rows(np.tile(X, (3, 1)) + noise + offset, np.tile(y, 3)), 4).reshape(3, -1)
    assert held[0].sum() > 80 and (held != held[0]).any(axis=0).sum() < 10


def test_a_text_that_is_typed_anew_stays_on_its_side():
    texts = [f"Row number {i}" for i in range(500)]
    retyped = [*texts, *(text.upper() for text in texts), *(f" {text}?  " for text in texts)]
    held = held_out(as_rows(retyped, np.arange(1500) % 20), 4).reshape(3, -1)
    assert held.any() and (held == held[0]).all()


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


def test_validation_rows_with_no_known_label_are_refused():
    X, y = blobs(200, 5, 4)
    with pytest.raises(InputError, match="no validation row has a label"):
        fit(X, y, valid=(X, y + 100))


def test_validation_labels_written_as_floats_match():
    X, y = blobs(200, 5, 4)
    [part] = splits(deal(as_rows(X, y), 1, as_rows(X[:2], ["3.0", "1.0"])))
    assert part.valid.codes.tolist() == [3, 1]


def test_groups_that_leave_nothing_to_validate_on_are_refused():
    X, y = blobs(200, 5, 4)
    with pytest.raises(InputError, match="no group can be held out"):
        fit(X, y, groups=y)


def test_a_crowd_of_copies_never_swamps_validation():
    X, y = blobs(2000, 5, 4)
    y[:1000] = 0
    for value in range(15):
        X[:1000] = value
        held = held_out(as_rows(X, y), 2)
        assert not held[:1000].any()
        assert 390 < held.sum() < 410


def test_rows_of_a_few_categories_are_all_learned():
    levels = np.arange(3000) % 50
    model = fit(np.eye(50)[levels], levels % 7, shards=2).best
    assert (model.top_k(np.eye(50), 1)[0][:, 0] == np.arange(50) % 7).all()


def test_a_model_is_not_continued_on_its_own_labels_written_as_floats():
    X, y = blobs(50, 5, 4)
    with pytest.raises(InputError, match="write them alike"):
        fit(X, [f"{label}.0" for label in y], init=fit(X, y).best)


@pytest.mark.parametrize("classes", [5, 100, 1500])
def test_shards_are_alike_unless_one_has_classes_of_its_own(classes):
    X, y = blobs(3000, classes, 4)
    rows, apart = as_rows(X, y), y < classes / 5

    def alike(sites):
        shards = [Shard(site, rows[np.flatnonzero(sites == site)]) for site in range(5)]
        return counted(shards).alike

    dealt = np.arange(3000) % 3
    assert alike(dealt)
    assert not alike(np.where(apart, 3, dealt))
