import numpy as np
import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.engine.work import Shard
from manyclass_core.recipes.dense import learner, transfer
from manyclass_core.settings import Settings
from manyclass_core.training import folds
from tests.core.fitting import blobs, fit, log_loss, restored, streaks, top1

TRAIN, TEST = streaks(12_000, 120, 24), streaks(6_000, 120, 24, seed=1)


@pytest.fixture(scope="module")
def plain():
    return fit(*TRAIN)


def losses(state):
    return {milestone.name: milestone.score.log_loss for milestone in state.progress.milestones}


def test_stages_improve_on_the_closed_form_where_classes_are_not_gaussian(plain):
    found = losses(plain)
    assert found["projected stages"] < 0.9 * found["closed form"]
    assert plain.progress.kept == "projected stages"


def test_the_closed_form_is_kept_where_it_is_the_best_there_is():
    state = fit(*blobs(20_000, 2_000, 24, noise=0.8))
    assert state.progress.kept == "closed form"
    X, y = blobs(4_000, 2_000, 24, noise=0.8, seed=1)
    centres = blobs(20_000, 2_000, 24, noise=0)
    oracle = np.empty((2_000, 24))
    oracle[centres[1]] = centres[0]
    best = np.mean((X @ oracle.T - (oracle**2).sum(axis=1) / 2).argmax(axis=1) == y)
    assert top1(state.best, X, y) > best - 0.05


def test_recovery_wins_back_most_of_what_a_narrow_projection_loses(plain):
    found = losses(fit(*TRAIN, projected_width=10))
    whole = losses(plain)["projected stages"]
    assert found["recovery"] - whole < (found["projected stages"] - whole) / 2
    assert found["full-width stages"] < found["recovery"]


def test_the_reported_score_is_the_exact_one_to_within_sampling():
    valid = TEST[0][:3000], TEST[1][:3000]
    state = fit(*TRAIN, valid=valid)
    [score] = [m.score for m in state.progress.milestones if m.name == state.progress.kept]
    assert score.rows == 3000
    assert score.top1 == pytest.approx(top1(state.best, *valid), abs=0.002)
    assert score.log_loss == pytest.approx(log_loss(state.best, *valid), abs=0.01)


def test_stages_learn_without_the_closed_form(plain):
    assert top1(fit(*TRAIN, closed_form=False).best, *TEST) > top1(plain.best, *TEST) - 0.015


def test_a_file_sorted_by_label_trains_like_a_shuffled_one(plain):
    order = np.argsort(TRAIN[1])
    model = fit(TRAIN[0][order], TRAIN[1][order], shards=4).best
    assert top1(model, *TEST) == pytest.approx(top1(plain.best, *TEST), abs=0.01)


def test_small_sites_with_classes_of_their_own_are_served_as_on_one_shard():
    edges = [100, 112, 117]  # 83%, 10%, 4% and 3% of the rows
    sites, test_sites = np.digitize(TRAIN[1], edges), np.digitize(TEST[1], edges)
    shards = [Shard(site, as_rows(*TRAIN)[np.flatnonzero(sites == site)]) for site in range(4)]
    apart, together = run_in_process(State(Settings(), 4), shards), fit(*TRAIN)
    assert apart.progress.kept != "closed form"
    assert all(score.rows for score in apart.progress.shard_scores)
    for site in range(4):
        own = TEST[0][test_sites == site], TEST[1][test_sites == site]
        assert top1(apart.best, *own) == pytest.approx(top1(together.best, *own), abs=0.04)


def test_eight_sites_that_each_pull_towards_their_own_classes_do_not_add_up_the_pull():
    (X, y), test = (streaks(rows, 16, 12, seed) for rows, seed in ((16_000, 0), (8_000, 1)))
    data, sites = as_rows(X, y), y % 8
    shards = [Shard(site, data[np.flatnonzero(sites == site)]) for site in range(8)]
    apart, together = run_in_process(State(Settings(), 8), shards).best, fit(X, y).best
    assert log_loss(apart, *test) < 1.35 * log_loss(together, *test)


def test_rows_present_three_times_give_the_plain_accuracy_and_calibration(plain):
    model = fit(np.tile(TRAIN[0], (3, 1)), np.tile(TRAIN[1], 3), shards=2).best
    assert top1(model, *TEST) == pytest.approx(top1(plain.best, *TEST), abs=0.01)
    assert log_loss(model, *TEST) == pytest.approx(log_loss(plain.best, *TEST), abs=0.04)


@pytest.mark.parametrize(
    "alter",
    [
        lambda X: X * 1e6,
        lambda X: X * 1e-25,
        lambda X: X + 1e4,
        lambda X: X.astype(float) + 1e9,
        lambda X: X * np.logspace(-4, 4, X.shape[1]),
    ],
)
def test_scale_and_shift_change_nothing(alter):
    (X, y), valid = streaks(2000, 20, 8), streaks(500, 20, 8, seed=1)
    expected = fit(X, y, valid=valid).best.top_k(valid[0], 1)[1]
    model = fit(alter(X), y, valid=(alter(valid[0]), valid[1])).best
    assert model.top_k(alter(valid[0]), 1)[1] == pytest.approx(expected, abs=0.01)


def test_constant_dead_and_duplicated_columns_do_no_harm(plain):
    def widen(X, dust):
        return np.column_stack([X, X[:, :5], np.full(len(X), 0.1), dust * X[:, 0] ** 2])

    model = fit(widen(TRAIN[0], 1e-33), TRAIN[1]).best
    assert top1(model, widen(TEST[0], 1e-9), TEST[1]) > top1(plain.best, *TEST) - 0.01


@pytest.mark.parametrize(
    ("rows", "classes", "width", "shards"),
    [(30, 3, 200, 1), (50, 50, 64, 2), (400, 2, 30, 1)],
    ids=["fewer rows than columns", "one row a class", "two classes"],
)
def test_awkward_shapes_train(rows, classes, width, shards):
    model = fit(*blobs(rows, classes, width, noise=0.3), shards=shards).best
    assert top1(model, *blobs(200, classes, width, noise=0.3, seed=1)) > 0.97


def test_empty_shards_weigh_nothing():
    X, y = blobs(2, 2, 8)
    model = fit(X, y, shards=4).best
    assert top1(model, X, y) == 1
    assert model.top_k(X, 2)[1] == pytest.approx(fit(X, y).best.top_k(X, 2)[1], abs=1e-4)


def test_rows_that_say_nothing_give_the_class_shares():
    model = fit(np.ones((400, 3)), np.arange(400) % 4 == 0).best
    assert model.top_k(np.ones((1, 3)), 2)[1][0] == pytest.approx([0.75, 0.25], abs=0.02)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float64, bool])
def test_any_real_dtype_trains(dtype):
    X, y = blobs(600, 6, 40, noise=0.3)
    assert top1(fit((X > 0).astype(dtype), y).best, (X > 0).astype(dtype), y) > 0.99


def test_weights_and_balancing_move_the_boundary():
    random = np.random.default_rng(0)
    y = (random.random(8000) < 0.1).astype(int)
    X, middle = random.normal(size=(8000, 1)) + y[:, None], np.array([[0.5]])

    def chance_of_rare(**options):
        labels, chances = fit(X, y, **options).best.top_k(middle, 2)
        return chances[labels == 1].item()

    assert chance_of_rare() == pytest.approx(0.1, abs=0.03)
    assert chance_of_rare(class_weight="balanced") == pytest.approx(0.5, abs=0.06)
    for unit in (1, 1e-40):
        assert chance_of_rare(weights=unit * (1.0 + 8 * y)) == pytest.approx(0.5, abs=0.06)


def test_a_step_size_of_a_million_backs_off(plain):
    state = fit(*TRAIN, step_size=1e6)
    assert state.progress.step_size < 1
    assert top1(state.best, *TEST) > top1(plain.best, *TEST) - 0.01


def test_a_time_limit_ends_with_the_best_model_so_far():
    state = fit(*TRAIN, time_limit=1e-6)
    assert (state.progress.stage, state.progress.kept) == (0, "closed form")
    assert top1(state.best, *TEST) > 0.5


def test_a_run_resumed_from_any_checkpoint_gives_the_same_model():
    data, checkpoints = as_rows(*streaks(1500, 30, 12)), []

    def keep(state):
        checkpoints.append(restored(state))

    whole = run_in_process(State(Settings(projected_width=6), 2), deal(data, 2), keep)
    assert "recovery" in losses(whole)
    for checkpoint in {own.next and own.next.transition: own for own in checkpoints}.values():
        resumed = run_in_process(checkpoint, deal(data, 2))
        assert np.array_equal(resumed.best.weights, whole.best.weights)


@pytest.fixture(scope="module")
def identities():
    """Four rows a class, and enough weights that they travel quantised."""
    return blobs(72_000, 18_000, 128, noise=1.5), blobs(1_000, 18_000, 128, noise=1.5, seed=1)


def test_a_closed_form_that_knows_its_few_rows_ends_the_run_before_any_step(identities):
    state = fit(*identities[0], shards=2, projected_width=128)
    assert [milestone.name for milestone in state.progress.milestones] == ["closed form"]
    assert state.progress.steps == 0


def test_from_zero_stages_and_recovery_come_close_to_the_class_means_of_few_rows(identities):
    train, test = identities
    state = fit(*train, closed_form=False, projected_width=64)
    assert top1(state.best, *test) > top1(fit(*train).best, *test) - 0.03
    assert losses(state)["recovery"] < losses(state)["projected stages"] / 2


def test_streamed_rows_and_quantised_weights_cost_no_accuracy(plain, monkeypatch):
    monkeypatch.setattr("manyclass_core.recipes.dense.rows.CACHED_VALUES", 0)
    monkeypatch.setattr(transfer, "_FEWEST_VALUES", 0)
    order = np.argsort(TRAIN[1])
    state = fit(TRAIN[0][order], TRAIN[1][order])
    assert state.store.arrays["weights.bands.0.0"].dtype.kind == "i"
    assert log_loss(state.best, *TEST) == pytest.approx(log_loss(plain.best, *TEST), abs=0.02)


def test_a_slow_link_gets_weights_in_four_bits_and_loses_little(monkeypatch):
    monkeypatch.setattr(transfer, "_FEWEST_VALUES", 0)
    monkeypatch.setattr(transfer, "_LOW_BANDWIDTH_LOGIT_NOISE", np.inf)
    usual, slow = (fit(*TRAIN, projected_width=12, link_speed=own) for own in (None, 0.01))
    sent = [run.store.arrays["weights.bands.0.0"].nbytes for run in (usual, slow)]
    assert sent[0] == 2 * sent[1]
    assert "recovery" in losses(slow)
    assert top1(slow.best, *TEST) > top1(usual.best, *TEST) - 0.02


@pytest.mark.parametrize("stray", ["cell", "row"])
def test_a_few_stray_values_do_no_harm_on_either_side_of_the_split(plain, stray):
    X = TRAIN[0].copy()
    if stray == "cell":
        X[::1000, 3] = -9999
    else:
        X[::1000] *= 1000
    model = fit(X, TRAIN[1]).best
    assert top1(model, *TEST) == pytest.approx(top1(plain.best, *TEST), abs=0.015)
    assert log_loss(model, *TEST) == pytest.approx(log_loss(plain.best, *TEST), abs=0.05)


def test_columns_that_are_wild_by_nature_are_learned_as_they_are():
    def probabilities(seed):
        random = np.random.default_rng(seed)
        y = random.integers(60, size=3000)
        return np.eye(60)[np.where(random.random(3000) < 0.8, y, y[::-1])] + 1e-6 * random.random(
            (3000, 60)
        ), y

    assert log_loss(fit(*probabilities(0)).best, *probabilities(1)) < 1.5


def test_a_few_very_wide_rows_are_fitted_within_their_span():
    model = fit(*blobs(90, 3, 2100, noise=4)).best
    assert model.weights.shape[1] <= 90
    assert top1(model, *blobs(200, 3, 2100, noise=4, seed=1)) > 0.97


@pytest.mark.parametrize(
    "without",
    [(learner, "_TRUST", 0), (folds, "_TOLERATED", 1)],
)
def test_small_classes_gain_from_short_first_steps_and_from_held_out_rows(without, monkeypatch):
    def with_stray_labels(seed):
        X, y = blobs(5000, 800, 96, seed=seed)
        return X, np.where(np.random.default_rng([seed, 2]).random(5000) < 0.25, y // 20 * 20, y)

    train, test = with_stray_labels(0), with_stray_labels(1)
    state = fit(*train)
    assert state.progress.kept == "projected stages"
    monkeypatch.setattr(*without)
    assert log_loss(state.best, *test) < log_loss(fit(*train).best, *test) - 0.01


def test_small_classes_train_on_after_recovery_has_left_the_closed_form_far_behind():
    found = losses(fit(*streaks(3000, 500, 32), projected_width=16))
    assert found["full-width stages"] < found["recovery"] < 0.85 * found["closed form"]
