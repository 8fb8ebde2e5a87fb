import numpy as np
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.errors import InputError
from manyclass_core.scoring.audit import Audit
from manyclass_core.settings import Settings
from tests.core.fitting import blobs


def audit(X, y, count=None):
    def train(rows):
        return run_in_process(State(Settings(), 1), deal(rows, 1)).best

    return Audit.of(as_rows(X, y), count or len(y), train)


def test_changed_labels_come_first_with_their_true_class_and_are_counted():
    X, truth = blobs(1200, 20, 16, noise=0.8)
    y = np.where(np.arange(1200) < 60, (truth + 7) % 20, truth)
    found = audit(X, y)
    assert sorted(found.row) == list(range(1, 1201))
    assert np.array_equal(found.label, y[found.row - 1])
    assert np.mean(found.row[:60] <= 60) > 0.9
    assert np.mean((found.suggested == truth[found.row - 1])[:60]) > 0.9
    assert 50 <= found.probably_wrong <= 70
    assert found.conflicts == found.lookalikes == []


def test_classes_that_merely_overlap_give_few_suspects():
    found = audit(*blobs(1200, 20, 8, noise=1.2))
    assert np.mean(found.label != found.suggested) > 0.2
    assert found.probably_wrong < 12


def test_copies_do_not_vouch_for_each_other_and_lone_classes_are_not_judged():
    X, y = blobs(400, 8, 12, noise=0.4)
    y[y == 0] = np.resize([0, 8], 50)  # One class under two names.
    first = int(np.flatnonzero(y == 1)[0])
    found = audit(np.vstack([X, X[[first] * 3], X[:1] + 5]), np.append(y, [2, 2, 2, 99]))
    assert sorted(found.row[:3]) == [401, 402, 403]
    assert (found.row[-1], np.isnan(found.score).sum()) == (404, 1)
    assert [vars(own) for own in found.conflicts] == [
        {"rows": [first + 1, 401, 402, 403], "labels": ["1", "2"]}
    ]
    assert [own.labels for own in found.lookalikes] == [["0", "8"]]


def test_a_row_gives_its_most_doubtful_label_and_rows_without_one_are_left_out():
    X, y = blobs(400, 8, 12, noise=0.4)
    lists = [[own, 10 + own] for own in y.tolist()]
    lists[5], lists[6] = [lists[5][0], 10 + (lists[5][0] + 1) % 8], []
    found = audit(X, lists, count=300)
    assert sorted(found.row) == [row for row in range(1, 301) if row != 7]
    assert (found.row[0], found.label[0], found.suggested[0]) == (6, lists[5][1], 10 + y[5])


def test_rows_that_share_no_class_are_refused():
    with pytest.raises(InputError, match="no label can be checked"):
        audit(*blobs(30, 30, 4))
