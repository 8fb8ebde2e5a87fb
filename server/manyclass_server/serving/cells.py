"""The rows of a request to a model of mixed rows or of images."""

import base64
import binascii
import re
from typing import Any

from manyclass_core.errors import InputError
from manyclass_core.model.model import Model


def takes_images(model: Model) -> bool:
    return model.inputs is not None and "images" in model.inputs.members


def prepared(rows: list[Any], model: Model) -> list[Any]:
    """Images become bytes here, so that no string of a request is ever taken for a path."""
    uses = model.reading.get("uses", {})
    if model.kind == "image":
        return [_image(_only_cell(row, uses), number) for number, row in enumerate(rows, 1)]
    known = {name.partition(".")[0] for name in model.columns} | {*model.columns, "id"}
    filled = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(f"row {number}: expected an object of the model's columns")
        absent = [n for n in model.columns if n not in row and n.partition(".")[0] not in row]
        if absent and row.keys() - known:  # It is more likely misspelt than missing.
            raise InputError(f"row {number}: needs the column {absent[0]!r}, if only as null")
        images = {name: _image(row.get(name), number) for name in uses if uses[name] == "image"}
        filled.append(row | dict.fromkeys(absent) | images)
    return filled


def _only_cell(row: Any, uses: dict[str, Any]) -> Any:
    return row.get(next(iter(uses), "image")) if isinstance(row, dict) else row


def _image(cell: Any, number: int) -> bytes:
    try:
        text = re.sub(r"^data:image/[\w.+-]+;base64,|\s+", "", cell or "")
        return base64.b64decode(text, validate=True)
    except (binascii.Error, TypeError, ValueError) as error:
        raise InputError(f"row {number}: an image must be its file's bytes in base64") from error
