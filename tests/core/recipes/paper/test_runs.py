"""The paper method as a user meets it, and the settings that lead from it to the default."""

import numpy as np
import pytest
from scipy.special import softmax

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.engine.task import perform
from manyclass_core.errors import InputError
from manyclass_core.recipes.paper.plan import PROJECTED, RECOVERED
from manyclass_core.settings import Settings
from manyclass_core.training.softmax import logit_gradient
from manyclass_core.training.split import split
from tests.core.fitting import blobs, fit, log_loss, restored, top1

X, Y = blobs(900, 12, 40, noise=1.5)
TEST = blobs(600, 12, 40, noise=1.5, seed=1)


def paper(X=X, y=Y, shards=2, **settings):
    return fit(X, y, shards, method="paper", **{"stages": 3} | settings)


def scores(state):
    return {milestone.name: milestone.score for milestone in state.progress.milestones}


@pytest.mark.parametrize(
    ("settings", "better"),
    [
        ({"projected_width": 20, "penalty": 0.1}, RECOVERED),
        ({"projected_width": 20, "penalty": 1e-6}, PROJECTED),
    ],
)
def test_both_classifiers_are_scored_and_the_better_is_kept(settings, better):
    state = paper(valid=TEST, **settings)
    losses = {name: score.log_loss for name, score in scores(state).items()}
    assert list(losses) == [PROJECTED, RECOVERED]
    assert state.progress.kept == min(losses, key=losses.get) == better
    assert log_loss(state.best, *TEST) == pytest.approx(losses[better], rel=1e-3)


def test_keep_saves_the_named_classifier_even_if_it_is_the_worse():
    state = paper(projected_width=20, penalty=1e-6, keep="recovered")
    assert state.progress.kept == RECOVERED and state.best.weights.shape == (12, 40)
    assert list(scores(paper(keep="projected"))) == [PROJECTED]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"projection": "fitted", "projected_width": 11},
        {"merge": "agreement"},
        {"averaged_iterate": False, "proximal": False},
        {"step_rule": "adagrad"},
        {"raw": True},
    ],
)
def test_it_learns_with_nothing_tuned(change):
    assert top1(paper(**change).best, *TEST) > 0.94


def test_the_default_method_can_take_a_gaussian_projection():
    fitted, gaussian = (
        fit(X, Y, projection=projection, projected_width=11, closed_form=False)
        for projection in ("fitted", "gaussian")
    )
    assert scores(fitted)["projected stages"].top1 > 0.9 > scores(gaussian)["projected stages"].top1
    assert top1(gaussian.best, *TEST) > 0.9  # Recovery brings back what was left out.


def test_a_basis_fitted_to_a_few_wide_rows_can_be_recovered_into():
    X, y = blobs(60, 3, 2100)
    model = paper(X, y, projection="fitted", projected_width=2, penalty=0.1, keep="recovered").best
    assert 2 < model.weights.shape[1] < 2100
    assert top1(model, *blobs(60, 3, 2100, seed=1)) == 1


def test_scale_shift_and_constant_columns_change_nothing():
    def odd(X):
        return np.column_stack([1e6 * X.astype(float) + 1e4, np.full(len(X), 7.0)])

    plain = paper(valid=TEST).best.logits(TEST[0])
    moved = paper(odd(X), valid=(odd(TEST[0]), TEST[1])).best.logits(odd(TEST[0]))
    assert np.abs(softmax(plain, axis=1) - softmax(moved, axis=1)).max() < 1e-3


def test_with_empty_shards_and_no_row_to_validate_on_the_projected_classifier_is_kept():
    state = paper(np.eye(2), [0, 1], shards=4)
    assert state.progress.kept == PROJECTED
    assert top1(state.best, np.eye(2), [0, 1]) == 1


def test_a_stage_cut_short_by_the_time_limit_is_the_mean_of_the_steps_taken():
    schedule = {"fixed_local_steps": 10, "proximal": False, "step_size": 0.1}
    cut = paper(time_limit=1e-9, stage_steps=40, **schedule)
    short = paper(stages=1, stage_steps=10, keep="projected", **schedule)
    assert (cut.progress.steps, list(scores(cut))) == (10, [PROJECTED])
    np.testing.assert_allclose(cut.best.weights, short.best.weights, atol=1e-6)


def test_classes_that_a_sampled_step_skips_move_as_if_at_every_step():
    checked = []

    def stepwise(task, work):
        examples, local, penalty, pull = (
            split(work, task.rows.split).train,
            task.local,
            task.penalty,
            task.pull,
        )
        weights, bias, mean = task.model[0].copy(), task.model[1].copy(), 0
        step_size, batch = local.step_size, local.batch
        passes = [step * batch / len(examples) for step in local.span]
        for rows, candidates in task.rows.batches(work, examples, passes, batch, task.draws):
            assert len(candidates.classes) < len(weights) / 2
            vectors = task.rows.encoded(work, 8, rows.rows)
            _, slopes = logit_gradient(vectors, rows.weights, candidates, weights, bias)
            weights -= step_size * (penalty * weights + pull * (weights - task.anchor[0]))
            weights[candidates.classes] -= step_size * slopes.T @ vectors / batch
            bias -= step_size * pull * (bias - task.anchor[1])
            bias[candidates.classes] -= step_size * slopes.mean(axis=0)
            mean += (weights - task.anchor[0]) / task.stage_steps
        changes = {"weights": weights - task.model[0], "bias": bias - task.model[1]}
        return changes | {"average.weights": mean}

    def compare(task, work):
        update = perform(task, work)
        if task.kind == "paper.steps":
            for name, expected in stepwise(task, work).items():
                np.testing.assert_allclose(update[name].values, expected, atol=1e-5)
            checked.append(task)
        return update

    rows = as_rows(*blobs(2000, 1000, 8))
    schedule = {"stages": 2, "stage_steps": 12, "step_size": 2.0, "penalty": 0.01}
    settings = Settings("paper", class_sampling=True, **schedule)
    run_in_process(State(settings, 1), deal(rows, 1, rows[:5]), perform=compare)
    assert len(checked) >= 6


def test_a_run_resumed_between_any_two_transitions_reaches_the_same_model():
    settings, checkpoints = {"projected_width": 20, "keep": "recovered", "stages": 3}, []
    run = State(Settings("paper", **settings), 2)
    run_in_process(run, deal(as_rows(X, Y), 2), lambda run: checkpoints.append(restored(run)))
    for checkpoint in checkpoints:
        resumed = run_in_process(checkpoint, deal(as_rows(X, Y), 2))
        assert np.array_equal(resumed.best.weights, run.best.weights)


def test_a_run_that_gets_worse_keeps_its_best_model_until_its_last_stage():
    seen = []

    def watch(run):
        if run.best is not None:
            seen.append((run.progress.valid_loss, run.progress.milestones[0].score.log_loss))

    settings = Settings("paper", step_size=20.0, penalty=1e-6, decay=0, keep="projected")
    noisy = np.where(np.arange(len(Y)) % 3, Y, Y[::-1])
    run_in_process(State(settings, 1), deal(as_rows(X, noisy), 1), watch)
    tried, kept = np.array(seen).T
    assert (tried[:-1] > kept[:-1]).any()
    assert kept[:-1].tolist() == np.minimum.accumulate(tried[:-1]).tolist()
    assert kept[-1] == tried[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"smoothness": 1, "pl_constant": 0.1, "step_size": 0.2}, "at most 0.166667"),
        ({"step_size": 1e6}, "overshoots"),
        ({"projection": "gaussian"}, "needs a projected width below 40"),
    ],
)
def test_settings_that_cannot_work_on_this_data_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        paper(**settings)
