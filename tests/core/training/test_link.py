import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.recipes.dense.schedule import Schedule
from manyclass_core.settings import Settings
from manyclass_core.training.link import affordable_rounds
from tests.core.fitting import streaks, top1


def test_traffic_gets_a_fifth_of_a_stage():
    # Four seconds of work leave one for traffic, which is 125 MB at 1 Gbit/s.
    assert affordable_rounds(1000, flops=2.8e11, traffic=25e6) == pytest.approx(5)


@pytest.mark.parametrize(
    ("shards", "link_speed", "alike", "rounds"),
    [(2, None, True, 4), (8, None, True, 1), (8, None, False, 6), (8, 1, False, 1)],
)
def test_rounds_are_cut_for_a_stated_link_or_shards_that_are_alike(
    shards, link_speed, alike, rounds
):
    schedule = Schedule(150_000, 15_000, 256, shards, link_speed=link_speed, alike=alike)
    assert schedule.stage(0, 0.1).rounds == rounds


@pytest.mark.parametrize(
    ("shards", "link_speed", "low_bandwidth"), [(2, 1000, False), (2, 100, True), (8, None, True)]
)
def test_bits_are_saved_only_where_a_single_round_is_far_too_dear(
    shards, link_speed, low_bandwidth
):
    assert (
        Schedule(150_000, 15_000, 256, shards, link_speed=link_speed).low_bandwidth == low_bandwidth
    )


def test_a_slow_link_lengthens_the_interval_and_costs_little_accuracy():
    rows, test = deal(as_rows(*streaks(2000, 20, 12)), 2), streaks(2000, 20, 12, seed=1)

    def run(**settings):
        intervals, state = [], State(Settings(**settings), shards=2)
        run_in_process(state, rows, lambda state: intervals.append(state.progress.local_steps))
        return next(filter(None, intervals)), top1(state.best, *test)

    (usual, usual_top1), (longer, slow_top1) = run(), run(link_speed=1)
    assert longer > 3 * usual
    assert slow_top1 > usual_top1 - 0.01
