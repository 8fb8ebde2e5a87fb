"""An evaluation together with the files that tell it in detail."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from manyclass_core.data.objects import as_rows
from manyclass_core.errors import InputError
from manyclass_core.model.model import Model
from manyclass_core.scoring.evaluation import Evaluation
from manyclass_core.scoring.outcomes import Outcomes
from manyclass_core.scoring.report.page import write_report
from manyclass_core.scoring.tables import table_format, write_table

type File = str | PathLike[str] | None


def evaluate(
    model: Model,
    X: Any,
    y: Any,
    weights: Any = None,
    *,
    at: Sequence[int] = (1, 3, 5),
    per_class: File = None,
    errors: File = None,
    report: File = None,
) -> dict[str, Any]:
    """What `manyclass evaluate --json` prints. The last three name files to write."""
    review = Review(model, at, per_class, errors, report)
    review.add(as_rows(X, y, weights, options=model.read_options()))
    return review.finish("Evaluation")


class Review:
    def __init__(
        self, model: Model, at: Sequence[int], per_class: File, errors: File, report: File
    ) -> None:
        self._per_class, self._errors, self._report = per_class, errors, report
        self.files = [Path(file) for file in (per_class, errors, report) if file]
        for table in filter(None, (per_class, errors)):
            table_format(table)
        if report and Path(report).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"cannot write {report}: a report is a .html file")
        if len({file.resolve() for file in self.files}) < len(self.files):
            raise InputError("the classes and the errors need a file each")
        # Scores alone keep nothing of a row.
        self._outcomes = Outcomes(model, at) if self.files else None
        self.evaluation = self._outcomes.evaluation if self._outcomes else Evaluation(model, at)
        self.add = (self._outcomes or self.evaluation).add

    def finish(self, title: str) -> dict[str, Any]:
        """Write the files, and give the scores."""
        scores = self.evaluation.scores()
        if outcomes := self._outcomes:
            if self._per_class:
                write_table(outcomes.per_class(), self._per_class)
            if self._errors:
                write_table(outcomes.errors(), self._errors)
            if self._report:
                write_report(outcomes, scores, Path(self._report), title)
        return scores
