"""Each claim of the published method, as a test. docs/method.md states them in full.

Proposition 1   the dual of the unprojected optimum gives that optimum back
Theorem 1       on low-rank rows, recovery errs by at most ε/(1−ε)
Lemma 2         m ≥ 4(r+1)·log(2r/δ)/ε² keeps the distortion under ε with probability 1−δ
The schedule    η_s, T_s and I_s follow from L and μ; with I = 1 it is minibatch SGD
Lemma 1         a stage's expected gap is bounded
Theorem 2       steps fall like 1/K, and averagings grow like 1/√gap
"""

import math

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from benchmarks import theorems
from benchmarks.theorems import slope
from manyclass_core.engine.work import Shard, Work
from manyclass_core.training.split import Examples
from manyclass_core.training.stages import batches
from tests.core.fitting import blobs, fit

WIDTHS = [32, 64, 128, 256, 512]


def test_proposition_1_the_optimums_dual_gives_back_the_optimum_that_scikit_learn_finds():
    problem = theorems.clusters(rows=120, width=6, classes=4, penalty=0.1)
    solver = LogisticRegression(alpha=120 * 0.1, fit_intercept=False, tol=1e-10)
    optimum = solver.fit(problem.features.astype(float), problem.labels).coef_
    schedule = {"step_size": 1.5, "stages": 12, "decay": 0, "stage_steps": 100}
    *_, solved, recovered = problem.run(batch=120, keep="recovered", **schedule)
    assert np.abs(optimum).max() > 0.3
    assert np.abs(solved.weights - optimum).max() < 1e-4
    assert np.abs(recovered.weights - optimum).max() < 1e-4


def test_proposition_1_holds_with_scaling_a_bias_row_weights_and_unequal_shards():
    X, y = blobs(122, 3, 4, noise=2)
    X, weights = 50 * X + 1000, np.linspace(0.2, 2, len(y))
    mean = np.average(X, axis=0, weights=weights)
    unit = (X - mean) / np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights))
    solver = LogisticRegression(alpha=weights.sum() * 0.2, tol=1e-10).fit(unit, y, weights)
    # Shards of 41, 41 and 40 rows, so a batch of 1,640 is a whole number of passes on each.
    schedule = {"batch": 1640, "step_size": 0.3, "stages": 4, "decay": 0, "stage_steps": 30}
    settings = {"penalty": 0.2, "fixed_local_steps": 1, "proximal": False, "keep": "recovered"}
    model = fit(X, y, 3, weights, valid=(X, y), method="paper", **schedule, **settings).best
    assert np.abs(model.weights - solver.coef_).max() < 1e-4
    assert np.abs(softmax(model.logits(X), axis=1) - solver.predict_proba(unit)).max() < 1e-4


@pytest.fixture(scope="module")
def recoveries():
    return theorems.recovery_errors(WIDTHS, seeds=8)


def test_theorem_1_the_recovery_error_stays_under_its_bound(recoveries):
    distortions, errors, _ = recoveries[:, recoveries[0] <= 0.5]
    assert len(errors) >= 30
    assert (errors <= distortions / (1 - distortions)).all()


def test_theorem_1_the_recovery_error_falls_like_one_over_the_root_of_m(recoveries):
    assert slope(WIDTHS, recoveries[1].mean(axis=1)) == pytest.approx(-0.5, abs=0.15)


def test_theorem_1_recovery_is_far_better_than_mapping_back_through_r(recoveries):
    _, recovered, mapped = recoveries
    assert (mapped.mean(axis=1) > 10 * recovered.mean(axis=1)).all()


@pytest.mark.parametrize(("distortion", "risk"), [(0.5, 0.1), (0.25, 0.01)])
def test_lemma_2_its_width_gives_its_probability_and_a_far_smaller_one_does_not(distortion, risk):
    width = theorems.lemma_2_width(distortion, risk)
    assert theorems.share_distorted(width, distortion, seeds=500) <= risk
    assert theorems.share_distorted(width // 12, distortion, seeds=500) > risk


def test_given_l_and_mu_the_schedule_is_the_theorems():
    problem, shards, first = theorems.noisy(), 2, 0.01
    smoothness, ratio = problem.smoothness, problem.penalty / problem.smoothness
    steps = averagings = 0
    for earlier, end in enumerate(problem.run_theorem(shards, step_size=first, stages=8)):
        step_size = first * shards * math.exp(-ratio / (5 + ratio) * earlier)
        length, interval = 2 / (smoothness * step_size), 1 / math.sqrt(shards * step_size)
        # Rounded up, where L as measured is 1 to seven digits.
        length, interval = math.ceil(length * (1 - 1e-9)), math.ceil(interval * (1 - 1e-9))
        steps, averagings = steps + length, averagings + math.ceil(length / interval)
        assert (end.steps, end.averagings) == (steps, averagings)
    assert earlier == 7


def test_with_i_of_1_workers_over_grpc_reproduce_minibatch_sgd_in_one_process(rig):
    shards, batch, penalty, first, decay, steps = 3, 4, 0.01, 0.05, 0.3, 7
    X, y = blobs(60, 5, 12)
    rig.server()
    for name in "abc":
        rig.worker(name)
    schedule = {"step_size": first, "decay": decay, "stage_steps": steps, "stages": 3}
    settings = {"penalty": penalty, "batch": batch, "fixed_local_steps": 1, "keep": "projected"}
    run = rig.client().train(
        X, y, valid=(X, y), shards=shards, method="paper", projected_width=6, **schedule, **settings
    )
    model = run.result()
    assert run.status().communication.pushes > shards * run.status().steps

    # The run's own shuffles and projection; everything else is worked out here.
    def rows_of(shard):
        own = np.arange(len(y))[shard::shards]
        work = Work(Shard(shard, None), {}, seed=0, round=0)
        return (chosen.rows for chosen in batches(work, Examples(own, own, own), [0, 8], batch))

    minibatches = map(np.concatenate, zip(*map(rows_of, range(shards)), strict=True))
    vectors = np.column_stack([model.encoder.encode(X).vectors, np.ones(len(y))])
    penalties, pull = np.append(np.full(6, penalty), 0), 4 / (first * shards * steps)
    anchor = np.zeros((5, 7))
    anchor[:, -1] = np.log(1 / 5)
    for growth in np.exp(decay * np.arange(3)):
        iterates = [anchor]
        for _ in range(math.ceil(steps * growth)):
            rows, z = next(minibatches), iterates[-1]
            duals = softmax(vectors[rows] @ z.T, axis=1) - np.eye(5)[y[rows]]
            gradient = duals.T @ vectors[rows] / len(rows) + penalties * z + pull * (z - anchor)
            iterates.append(z - first * shards / growth * gradient)
        anchor = np.mean(iterates[1:], axis=0)
    assert np.abs(anchor[:, :-1]).max() > 0.05
    assert np.abs(np.column_stack([model.weights, model.bias]) - anchor).max() < 2e-6


@pytest.mark.parametrize(("shards", "step_size", "local_steps"), [(2, 0.04, 1), (2, 0.01, 8)])
def test_lemma_1_a_stages_gap_is_under_its_bound(shards, step_size, local_steps):
    gap, bound, at_start = theorems.stage_gap_and_bound(shards, step_size, local_steps, seeds=2)
    assert 0 < gap <= bound
    assert bound < at_start, "standing still would meet this bound"


def test_theorem_2_steps_to_a_gap_fall_like_one_over_k():
    counts, steps = [1, 4, 16], []
    for shards in counts:
        gaps, taken, _ = theorems.gaps_by_stage(shards, stages=11, seeds=1, step_size=1 / 49)
        steps.append(theorems.cost_of_gap(0.01, gaps, taken))
    assert slope(counts, steps) == pytest.approx(-1, abs=0.15)


def test_theorem_2_averagings_grow_far_slower_than_steps():
    gaps, steps, averagings = theorems.gaps_by_stage(4, stages=42, seeds=1, by_class=True)[:, 20:]
    assert slope(gaps, steps) == pytest.approx(-1, abs=0.25)
    assert slope(gaps, averagings) == pytest.approx(-0.5, abs=0.25)
