"""What a reader of the summary must know, to take its figures for those of new rows."""

import math
from collections.abc import Iterator

import numpy as np

from manyclass_core.model.familiarity import LEAST_ROWS
from manyclass_core.training.folds import Folds
from manyclass_core.training.label_counts import Dataset
from manyclass_core.training.learner import CLOSED_FORM
from manyclass_core.training.milestones import Run
from manyclass_core.training.validation import Validation

# From this share on, a thing moves top-1 by more than validation's own noise.
_NOTABLE = 0.03
# Holding out a row of so small a class takes a notable part of what is known of it.
_SMALL_CLASS = 5


def remarks(run: Run, data: Dataset, folds: Folds, found: Validation | None) -> Iterator[str]:
    progress, counts = run.progress, data.counts + data.old_counts
    score = found.score() if found else None
    if score is None or found is None or found.rows < LEAST_ROWS:
        yield (
            "The validation rows are too few to tell how well the model does."
            if folds.whole.given
            else "Too few rows share a class to tell how well the model does; give validation rows."
        )
        if data.reject and run.best and not run.best.reject:
            yield f"A reject rate needs {LEAST_ROWS} validation rows, so the model rejects nothing."
        return
    if (
        margin := math.sqrt((score.top1 * (1 - score.top1) + 1 / score.rows) / score.rows)
    ) > _NOTABLE / 2:
        yield f"On {score.rows:,} rows, top-1 is known to within {200 * margin:.0f} points."
    if not data.representative:
        yield "These rows stand for only some of the model's classes, and so do the scores."
    if (seen := found.score(seen=True)) and folds.recurrence > _NOTABLE:
        yield (
            f"{folds.recurrence:.0%} of the rows repeat another. The scores are of unseen rows; "
            f"one seen before is right {seen.top1:.0%} of the time."
        )
    if not folds.whole.given:
        # Small data holds out a fifth of its rows, which larger classes feel too.
        most = _SMALL_CLASS * folds.copies * (2 if folds.refit else 1)
        small = np.average(counts, weights=counts) <= most
        # Every class has one row, so it is the further ones that chance would spread evenly.
        tailed = counts.var() > counts.mean() - 1
        if tailed and (lone := np.count_nonzero(counts == 1) / counts.sum()) > _NOTABLE:
            yield (
                f"If new rows arrive as these did, about {lone:.0%} will be of classes that "
                "the model has never seen. The scores leave those out."
            )
        elif small and (data.kind != "dense" or progress.kept != CLOSED_FORM):
            yield "Small classes gave up rows to validation, so the model should do better."
    for other in progress.milestones if len(folds) == 1 else ():
        if other.score and other.score.log_loss < score.log_loss:
            yield f"The lead of the {other.name} was too slight to count, so it was not kept."
    if len(folds) > 1 and len(progress.milestones) > 1:
        yield f"The kept model was scored on {len(folds)} folds, and the others on the first alone."
