import numpy as np
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from tests.core.fitting import fit
from tests.core.recipes.sparse.corpus import baskets, topics


@pytest.fixture(scope="module", params=[topics, baskets])
def trained(request):
    X, y = request.param(200, 10)
    model = fit(X, y).best
    assert model.encoder.term is not None
    return model, as_rows(X).features


def test_a_saved_model_gives_the_same_logits(trained, tmp_path):
    model, features = trained
    model.save(tmp_path / "model")
    assert np.array_equal(Model.load(tmp_path / "model").logits(features), model.logits(features))


def test_a_rows_logits_do_not_depend_on_its_neighbours(trained):
    model, features = trained
    assert np.allclose(model.logits(features[7:8]), model.logits(features)[7:8], atol=1e-5)
    assert model.logits(features[:0]).shape == (0, 10)


def test_removing_classes_leaves_the_logits_of_the_others(trained):
    model, features = trained
    fewer = model.remove_classes([0, 4])
    assert np.allclose(
        fewer.logits(features), np.delete(model.logits(features), [0, 4], 1), atol=1e-5
    )


def test_rows_of_another_kind_are_refused(trained):
    model, _ = trained
    with pytest.raises(InputError, match=f"takes {model.kind} rows, but these are dense"):
        model.logits(np.zeros((1, 3)))


def test_a_sparse_term_that_points_past_the_classes_is_refused(trained):
    arrays = trained[0].to_arrays()
    arrays["encoder.term.classes"] = arrays["encoder.term.classes"] + 10
    with pytest.raises(ValueError, match="must be < 10"):
        Model.from_arrays(arrays)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("vocabulary.columns", lambda columns: columns - 5, "column out of range"),
        ("term.class_mass", lambda mass: np.tile(mass, 2), "does not fit"),
        ("table", lambda table: table[:, :8], "not 32 wide"),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(trained, name, damage, cause):
    arrays = trained[0].to_arrays()
    arrays[f"encoder.{name}"] = damage(arrays[f"encoder.{name}"])
    with pytest.raises(ValueError, match=cause):
        Model.from_arrays(arrays)


def test_a_large_batch_gives_the_logits_of_a_small_one(trained):
    model, features = trained
    many = model.logits(features[np.arange(1000) % 200])
    assert np.allclose(many[-200:], model.logits(features), atol=1e-4)


def test_the_order_of_a_stored_terms_entries_does_not_matter(trained):
    model, features = trained
    arrays, sums = model.to_arrays(), model.encoder.term.sums
    backwards = np.lexsort((-sums.indices, sums.tocoo().row))
    for name in ("encoder.term.values", "encoder.term.trained", "encoder.term.classes"):
        arrays[name] = arrays[name][backwards]
    truth = as_rows(np.zeros((200, 1)), np.arange(200) % 10).labels.coded_as(model.classes)
    found, expected = (one.rank(features, 1, truth) for one in (Model.from_arrays(arrays), model))
    assert np.allclose(found.true_logits, expected.true_logits, atol=1e-5)
