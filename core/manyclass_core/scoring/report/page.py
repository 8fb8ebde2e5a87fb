"""One file that needs nothing else, and may fetch nothing.

The tables travel as compressed JSON, of which the script shows only the rows that a search finds.
So the page's size follows the classes in the data, and not those of the model.
"""

import gzip
import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from manyclass_core.errors import InputError
from manyclass_core.io.replacing import replacing
from manyclass_core.numerics.arrays import Array
from manyclass_core.scoring.outcomes import Outcomes
from manyclass_core.scoring.report import charts
from manyclass_core.scoring.tables import Table

MOST_ROWS = 10_000  # of confusions, and of errors
_MOST_CHARACTERS = 200


def write_report(outcomes: Outcomes, scores: dict[str, Any], path: Path, title: str) -> None:
    if not outcomes["weight"].any():
        raise InputError("every labelled row has a weight of 0")
    page, style, script = (
        files(__package__).joinpath(f"report.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    tables = {
        "classes": _packed(outcomes.per_class(), slice(None)),
        "confusions": _packed(outcomes.confusions(), slice(MOST_ROWS)),
        "errors": _packed(outcomes.errors(), _examples(outcomes)),
    }
    text = Template(page).substitute(
        title=escape(title),
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        scores=_headline(scores, len(outcomes.model.classes)),
        calibration=charts.calibration(outcomes),
        coverage=charts.coverage(outcomes),
        sizes=_by_size(scores["by_frequency"]),
        data=b64encode(gzip.compress(json.dumps(tables).encode(), 3, mtime=0)).decode(),
    )
    with replacing(path) as draft:
        draft.write_bytes(text.encode(errors="replace"))


def _examples(outcomes: Outcomes) -> Array:
    """Places among the errors. Every class gets one before any gets two."""
    classes = outcomes["label"][outcomes.truth.starts[outcomes.wrong]]
    order = np.argsort(classes, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(order)) - classes[order].searchsorted(classes[order])
    return np.sort(np.argsort(turns, kind="stable")[:MOST_ROWS])


def _packed(table: Table, chosen: slice | Array) -> dict[str, Any]:
    """Shares are in thousandths, and −1 where there is none."""
    columns = {}
    for name, whole in table.items():
        values = whole[chosen]
        if values.dtype.kind == "f":
            values = np.nan_to_num(np.rint(1000 * values), nan=-1).astype(int)
        columns[name] = [*map(_shortened, values)] if name == "text" else values.tolist()
    return {"total": len(table["label"]), "columns": columns}


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _headline(scores: dict[str, Any], classes: int) -> str:
    figures = {
        "top-1": _shown(scores["top1"]),
        "top-5": _shown(scores["top5"]),
        "macro accuracy": _shown(scores["macro_accuracy"]),
        "calibration error": _shown(scores["calibration_error"]),
        "log-loss": _shown(scores["log_loss"], ".3f"),
        "rows": f"{scores['rows']:,}",
        "with unseen labels": f"{scores['unseen_labels']:,}",
        "classes": f"{classes:,}",
    }
    if acceptance := scores.get("acceptance"):
        figures["accepted"] = _shown(acceptance["coverage"])
        figures["right when accepted"] = _shown(acceptance["precision"])
    return "".join(f"<div><dt>{name}</dt><dd>{own}</dd></div>" for name, own in figures.items())


def _by_size(bands: list[dict[str, Any]]) -> str:
    def cells(band: dict[str, Any]) -> list[str]:
        least, most = band["min_training_rows"], band["max_training_rows"]
        span = f"{least:,} or more" if most is None else f"{least} to {most}"
        bar = f'<meter aria-hidden="true" value="{band["top1"] or 0:.3f}"></meter>'
        return [span, f"{band['classes']:,}", f"{band['rows']:,}", _shown(band["top1"]) + bar]

    return charts.table(["training rows", "classes", "rows", "top-1"], map(cells, bands))


def _shown(value: float | None, form: str = ".1%") -> str:
    return "–" if value is None else format(value, form)


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
