"""The report's two curves, as SVG with their numbers in a table beneath."""

from collections.abc import Iterable, Sequence

import numpy as np

from manyclass_core.numerics.arrays import Array
from manyclass_core.scoring.evaluation import CALIBRATION_BINS
from manyclass_core.scoring.outcomes import Outcomes

_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 10, 270, 170
_COVERAGES = np.linspace(0.02, 1, 50)


def calibration(outcomes: Outcomes) -> str:
    """As the calibration error has it: a row's labels share the probability."""
    chances, weights, truth = outcomes["probability"], outcomes["weight"], outcomes.truth
    known = np.bincount(truth.owners, truth.values < len(outcomes.model.classes))
    deserved = outcomes["right"] / np.maximum(known, 1)
    bins = np.minimum(chances * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.intp)
    met = (mass := np.bincount(bins, weights)) > 0
    x, y = (np.bincount(bins, weights * own)[met] / mass[met] for own in (chances, deserved))
    names = "top probability", "right"
    rows = zip(np.bincount(bins)[met], x, y, strict=True)
    numbers = table(["rows", *names], ([f"{n:,}", f"{a:.1%}", f"{b:.1%}"] for n, a, b in rows))
    return _chart("Calibration", names, x, y, 0, numbers, diagonal=True)


def coverage(outcomes: Outcomes) -> str:
    """A threshold takes all rows of one probability or none, so a point never parts them."""
    order = np.argsort(-outcomes["probability"], kind="stable")
    order = order[outcomes["weight"][order] > 0]
    chances, weights = outcomes["probability"][order], outcomes["weight"][order]
    taken, right = np.cumsum(weights), np.cumsum(weights * outcomes["right"][order])
    ends = np.append(np.flatnonzero(np.diff(chances)), len(order) - 1)
    ends = ends[np.unique(taken[ends].searchsorted(_COVERAGES * taken[-1]))]
    x, y = taken[ends] / taken[-1], right[ends] / taken[ends]
    names = "rows accepted", "precision"
    rows = zip(chances[ends], x, y, strict=True)
    cells = ([f"{least:.4f}", f"{a:.1%}", f"{b:.1%}"] for least, a, b in rows)
    numbers = table(["least probability", *names], cells)
    floor = min(np.floor(y.min() * 10) / 10, 0.9)
    return _chart("Precision against coverage", names, x, y, floor, numbers)


def table(names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of markup of our own: users' text goes into the page through its script alone."""
    head = "".join(f"<th>{name}</th>" for name in names)
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _chart(
    title: str,
    names: tuple[str, str],
    x: Array,
    y: Array,
    floor: float,
    numbers: str,
    diagonal: bool = False,
) -> str:
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    marks = [f'<path class="ideal" d="M{_LEFT} {bottom}L{right} {_TOP}"/>'] * diagonal
    for share in np.linspace(0, 1, 6):
        across, up = _LEFT + share * _WIDTH, bottom - share * _HEIGHT
        value = floor + share * (1 - floor)
        marks += [
            f'<path class="grid" d="M{_LEFT} {up:.0f}H{right}"/>',
            f'<text x="{_LEFT - 6}" y="{up + 4:.0f}" text-anchor="end">{value:.0%}</text>',
            f'<text x="{across:.0f}" y="{bottom + 16}">{share:.0%}</text>',
        ]
    points = [*zip(_LEFT + x * _WIDTH, bottom - (y - floor) / (1 - floor) * _HEIGHT, strict=True)]
    marks += [
        f'<polyline points="{" ".join(f"{a:.1f},{b:.1f}" for a, b in points)}"/>',
        *(f'<circle cx="{a:.1f}" cy="{b:.1f}" r="2"/>' for a, b in points),
        f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 34}">{names[0]}</text>',
        f'<text transform="translate(10 {_TOP + _HEIGHT / 2}) rotate(-90)">{names[1]}</text>',
    ]
    return (
        f'<h2>{title}</h2><svg viewBox="0 0 340 220" text-anchor="middle" role="img" '
        f'aria-label="{names[1]} against {names[0]}">{"".join(marks)}</svg>'
        f"<details><summary>The numbers</summary>{numbers}</details>"
    )
