"""Whether one model is better than another on the same rows.

Both meet the same easy and hard rows, so only those that one alone gets right tell them apart.
"""

from os import PathLike
from typing import Any

import numpy as np

from manyclass_core.data.objects import as_rows, as_sequence
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.scoring.outcomes import Outcomes
from manyclass_core.scoring.tables import Table, records, write_table

_LISTED = 10
_SCORES = "top1", "top5", "log_loss", "macro_accuracy", "calibration_error", "unseen_labels"


def compare(
    old: Model,
    new: Model,
    X: Any,
    y: Any,
    weights: Any = None,
    groups: Any = None,
    *,
    changed: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """What `manyclass compare --json` prints. `changed` names a table of the rows that changed."""
    pair = Outcomes(old), Outcomes(new)
    X, y = as_sequence(X), as_sequence(y)  # Each model reads them, and an iterator is read once.
    for own in pair:
        own.add(as_rows(X, y, weights, groups, options=own.model.read_options()))
    return comparison(*pair, changed)


def comparison(old: Outcomes, new: Outcomes, changed: str | PathLike[str] | None) -> dict[str, Any]:
    scores = {"old": old.evaluation.scores(), "new": new.evaluation.scores()}
    if not np.array_equal(old["row"], new["row"]) or not _same_labels(old, new):
        raise InputError(
            "the two models read different labels from these rows; say which with --label, "
            "and how with --label-separator or --labels-as"
        )
    gains = new["right"].astype(np.int64) - old["right"]
    difference, low, high = paired_interval(gains, new["weight"], new["group"])
    rows = _changed(old, new, gains)
    if changed is not None:
        write_table(rows, changed)
    return {
        "rows": len(gains),
        **{name: {key: own[key] for key in _SCORES} for name, own in scores.items()},
        "difference": difference,
        "interval": [low, high],
        "verdict": "better" if low > 0 else "worse" if high < 0 else "no clear difference",
        "changed": len(rows["row"]),
        "fixed": int((gains > 0).sum()),
        "broken": int((gains < 0).sum()),
        "changed_rows": records({name: values[:_LISTED] for name, values in rows.items()}),
        **_by_class(old, new),
    }


def paired_interval(gains: Array, weights: Array, groups: Array) -> tuple[float, float, float]:
    """The weighted mean of gains of −1, 0 or 1, and the ends of its 95% interval.

    Rows of one group, if there are groups, count as one draw. Half a draw is added to each of the
    four outcomes, as Agresti and Min do, lest a handful of rows that all go one way look certain.
    Those draws gain as much as the real ones do, which is a whole group only if its rows are alike.
    """
    from scipy.special import stdtrit

    if not weights.any():
        raise InputError("every labelled row has a weight of 0")
    draws = np.unique(groups, return_inverse=True)[1] if len(groups) else np.arange(len(gains))
    sums, sizes = np.bincount(draws, weights * gains), np.bincount(draws, weights)
    usual = sums @ sums / np.abs(sums).sum() if sums.any() else weights[weights > 0].mean()
    total = sizes.sum() + 2 * usual
    centre = sums.sum() / total
    squares = np.square(sums - centre * sizes).sum() + usual**2 * (1 + 2 * centre**2)
    # Student's t, since a few groups tell their spread poorly.
    reach = stdtrit(max(np.count_nonzero(sizes) - 1, 1), 0.975) * np.sqrt(squares) / total
    mean = float(sums.sum() / sizes.sum())
    return mean, max(float(centre - reach), -1.0), min(float(centre + reach), 1.0)


def _same_labels(old: Outcomes, new: Outcomes) -> bool:
    """Whatever each calls them: one model may write 7 where the other writes 7.0."""
    if not np.array_equal(old["label_count"], new["label_count"]):
        return False
    pairs = np.unique(old["label"] << 32 | new["label"])
    return len(pairs) == len(np.unique(old["label"])) == len(np.unique(new["label"]))


def _changed(old: Outcomes, new: Outcomes, gains: Array) -> Table:
    """The rows whose top class differs: those broken, those fixed, then the others."""
    before, after = (own.names(own["predicted"]) for own in (old, new))
    kinds = np.select([gains < 0, gains > 0], [0, 1], 2)
    rows = np.flatnonzero(before != after)
    rows = rows[np.lexsort((-new["probability"][rows], kinds[rows]))]
    table = new.about(rows) | {"old": before[rows], "new": after[rows]}
    table["change"] = np.array(["broken", "fixed", "neither"], object)[kinds[rows]]
    if old.has_text and new.has_text:  # Each has kept the text of its own wrong rows.
        table["text"] = np.where(new["right"][rows], old["text"][rows], new["text"][rows])
    return table


def _by_class(old: Outcomes, new: Outcomes) -> dict[str, Any]:
    classes, places, rows = np.unique(new["label"], return_inverse=True, return_counts=True)
    before, after = (np.bincount(places[own["recalled"]], None, len(rows)) for own in (old, new))

    def leading(gains: Array) -> list[dict[str, object]]:
        chosen = np.lexsort((rows, -gains))[: min(_LISTED, np.count_nonzero(gains > 0))]
        counts = {"rows": rows[chosen], "old_right": before[chosen], "new_right": after[chosen]}
        return records({"label": new.names(classes[chosen]), **counts})

    return {"gained": leading(after - before), "lost": leading(before - after)}
