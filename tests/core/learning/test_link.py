import pytest

from manyclass_core.learning.link import affordable_rounds


@pytest.mark.parametrize(("link_speed", "rounds"), [(None, 6), (1e5, 6), (1000, 3), (1, 1)])
def test_a_slower_link_gets_fewer_rounds_but_never_none(link_speed, rounds):
    # Four seconds of work leave one for traffic, which is 125 MB at 1 Gbit/s.
    assert affordable_rounds(6, link_speed, flops=1.6e11, traffic=40e6) == rounds
