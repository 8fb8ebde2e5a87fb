from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from manyclass_core.errors import InputError
from manyclass_core.model.encoders.nearest import Nearest
from manyclass_core.model.model import Model
from manyclass_core.model.quantised import QuantisedWeights
from tests.client.commands import run
from tests.core.fitting import blobs, fit, fit_all, of_each_kind, top1

HALVES = {"0b": "0", "1b": "1", "2b": "2"}


@pytest.fixture(scope="module", params=["closed form", "trained", "text", "mixed"])
def case(request):
    """Three of the classes go by two names each, at random."""
    X, y = of_each_kind(request.param, 900, seed=0)
    split = [f"{code}b" if code < 3 and row % 2 else str(code) for row, code in enumerate(y)]
    test, truth = of_each_kind(request.param, 900, seed=1)
    return fit_all(X, split), (X, y.astype(str)), (test, truth.astype(str))


def test_renaming_changes_no_answer_even_where_names_swap(case):
    model, (X, _), _ = case
    names = {"0": "z", "1": "2", "2": "1"}
    before, after = model.top_k(X, 1), model.rename_classes(names).top_k(X, 1)
    assert after[0].ravel().tolist() == [names.get(own, own) for own in before[0].ravel()]
    np.testing.assert_allclose(after[1], before[1], atol=1e-4)


def test_merged_halves_do_as_well_as_their_sum_and_can_be_continued(case, tmp_path):
    model, rows, (X, y) = case
    model.rename_classes(HALVES).save(tmp_path / "merged")
    merged = Model.load(tmp_path / "merged")
    mapped = np.mean([HALVES.get(own, own) for own in model.top_k(X, 1)[0].ravel()] == y)
    assert merged.counts.tolist() == [75] * 12
    assert top1(merged, X, y) > mapped - 0.01
    assert merged.add_classes(*rows).counts.sum() == 900  # It knows those rows by their new names.
    assert top1(fit_all(X, y, init=merged), X, y) > mapped - 0.01
    assert "0" not in merged.remove_classes("0").top_k(X, 1)[0]


def test_a_closed_form_merges_as_if_it_had_met_the_rows_together():
    X, y = blobs(2000, 10, 8)
    model = fit(X, y).best
    merged, vectors = model.rename_classes({1: 0}), model.encoder.encode(X).vectors
    assert merged.classes.tolist() == [0, *range(2, 10)]
    means = merged.enrolment.rule.means(merged.weights, merged.counts)
    np.testing.assert_allclose(means[0], vectors[y < 2].mean(axis=0), atol=0.02)
    small = replace(model, weights=QuantisedWeights.of(model.weights, 8))
    assert small.rename_classes({1: 0}).weights.bits == 8


def test_a_merged_class_has_the_nearest_rows_of_both():
    nearest = Nearest(np.eye(4, dtype="f4"), np.array([0, 1, 3, 4]), np.ones(1, "f4"))
    logits = nearest.merged(np.array([1, 0, 1])).logits(np.eye(4, dtype="f4"))
    assert logits.argmax(axis=1).tolist() == [1, 0, 0, 1]


def test_names_come_from_a_table_as_written_and_bad_ones_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := fit(*blobs(60, 3, 2)).best).save("model")
    (table := pd.DataFrame({"old": [0, 1], "new": ["007", "2"]})).to_csv("map.csv", index=False)
    assert "2 classes, from 3" in run("rename-classes model map.csv --out model")
    assert Model.load("model").classes.tolist() == ["007", "2"]
    assert model.rename_classes(table).classes.tolist() == ["007", "2"]
    for lines, cause in {
        "old,new\n9,a": "no class '9'",
        "old,new\n0,a\n0,b": "more than one new name",
        "old,new\n0,a\n1,": "row 2: there must be one name",
        "old,new\n0,2\n1,2": "at least two",
        "old,to\n0,a": "no column named 'new' among 'old', 'to'$",
    }.items():
        (tmp_path / "map.csv").write_text(lines)
        with pytest.raises(InputError, match=cause):
            model.rename_classes("map.csv")
