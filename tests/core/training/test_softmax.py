import numpy as np
import pytest
from scipy.special import log_softmax

from manyclass_core.numerics.exponential import exp, maximum
from manyclass_core.recipes.dense.state import Iterate
from manyclass_core.recipes.dense.steps import step
from manyclass_core.training.softmax import ClassSampler


def test_exp_is_right_to_a_few_parts_in_a_million():
    points = np.linspace(-40, 10, 2001, dtype=np.float32)
    assert [exp(x) for x in points] == pytest.approx(np.exp(points.astype(float)), rel=5e-6)
    assert exp(np.float32(-1e30)) == exp(np.float32(-40))


@pytest.mark.parametrize("values", [[-3, -1, -2], [0, -1], [1e-40, -1e30, 2.5], [-np.inf, -7]])
def test_the_maximum_holds_across_signs(values):
    assert maximum(np.array(values, np.float32)) == np.float32(max(values))


def reference_step(x, row_weights, candidates, weights, bias, accumulators, step_size):
    """The same step in plain float64."""
    weights, bias, accumulators = (a.astype(float) for a in (weights, bias, accumulators))
    classes, own = candidates.classes, np.eye(len(candidates.classes))[candidates.targets]
    logs = log_softmax(
        x @ weights[classes].T + bias[classes] - (1 - own) * candidates.log_chances, 1
    )
    gradient = (np.exp(logs) - own) * row_weights[:, None]
    slopes = gradient.T @ x
    accumulators[classes] += (slopes**2).mean(axis=1)
    rates = step_size / np.sqrt(accumulators[classes])
    weights[classes] -= rates[:, None] * slopes
    bias[classes] -= 8 * rates * gradient.sum(axis=0)
    return -(logs * own).sum(axis=1) @ row_weights, weights, bias, accumulators


@pytest.mark.parametrize(
    ("rows", "width", "classes", "scale"), [(1, 1, 2, 1), (37, 19, 1003, 1), (256, 128, 301, 20)]
)
def test_a_step_equals_the_float64_reference(rows, width, classes, scale):
    random = np.random.default_rng(0)
    x, weights, bias = (
        random.normal(size=shape).astype(np.float32)
        for shape in ((rows, width), (classes, width), classes)
    )
    model = weights * np.float32(scale / width**0.5), bias, np.ones(classes, np.float32)
    counts = random.integers(1, 50, classes)
    candidates = ClassSampler(counts, counts, 100, rows).candidates(
        random.integers(classes, size=rows), random
    )
    row_weights = random.uniform(0.5, 2, rows).astype(np.float32)
    loss, *expected = reference_step(x, row_weights, candidates, *model, 0.1)
    assert step(x, row_weights, candidates, Iterate(*model), 0.1) == pytest.approx(loss, rel=1e-5)
    for found, wanted in zip(model, expected, strict=True):
        assert found == pytest.approx(wanted, rel=1e-4, abs=2e-5)


def test_classes_are_candidates_as_often_as_the_sampler_says():
    random = np.random.default_rng(0)
    counts = np.concatenate([[0], 100_000 // np.arange(1, 60) ** 2])
    sampler = ClassSampler(counts, counts, draws=12, batch=8)
    seen = np.zeros(len(counts))
    for labels in random.choice(len(counts), (4000, 8), p=counts / counts.sum()):
        candidates = sampler.candidates(labels, random)
        assert (candidates.classes[candidates.targets] == labels).all()
        seen[candidates.classes] += 1 / 4000
    assert seen[0] == 0
    assert seen[1:] == pytest.approx(np.exp(sampler.log_chances[1:]), abs=0.03)
