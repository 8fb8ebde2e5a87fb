"""One draw of each quick family."""

import pytest

from benchmarks.gauntlet.families import FAMILIES, draw
from benchmarks.gauntlet.verdict import judge

SLOW = {"few_wide_rows", "nuisance", "rare_flags", "branches", "retyped"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in FAMILIES]
)
def test_the_defaults_hold(name):
    verdict = judge(draw(name, seed=0, number=0))
    assert not verdict.faults, verdict.figures
