import pytest

from manyclass_core.data.objects import as_rows
from manyclass_core.engine.in_process import deal, run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.learning.link import affordable_rounds
from manyclass_core.settings import Settings
from tests.core.learning.fitting import streaks, top1


@pytest.mark.parametrize(("link_speed", "rounds"), [(None, 6), (1e5, 6), (1000, 3), (1, 1)])
def test_a_slower_link_gets_fewer_rounds_but_never_none(link_speed, rounds):
    # Four seconds of work leave one for traffic, which is 125 MB at 1 Gbit/s.
    assert affordable_rounds(6, link_speed, flops=2.8e11, traffic=40e6) == rounds


def test_a_slow_link_lengthens_the_interval_and_costs_little_accuracy():
    rows, test = deal(as_rows(*streaks(2000, 20, 12)), 2), streaks(2000, 20, 12, seed=1)

    def run(**settings):
        intervals, state = [], State(Settings(**settings), shards=2)
        run_in_process(state, rows, lambda state: intervals.append(state.progress.local_steps))
        return next(filter(None, intervals)), top1(state.best, *test)

    (usual, usual_top1), (longer, slow_top1) = run(), run(link_speed=1)
    assert longer > 3 * usual
    assert slow_top1 > usual_top1 - 0.01
