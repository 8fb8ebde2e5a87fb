"""What a user may say about how to read data. Importing this loads no other library."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, get_args

from manyclass_core.errors import InputError

Kind = Literal["dense", "sparse", "text", "image", "mixed"]
# What a column of mixed rows is. "numeric" is settled as a single "number" or a vector's width.
Use = Literal["text", "category", "image", "numeric", "number"] | int
Format = Literal[
    "npz", "npy", "tensors", "parquet", "arrow", "csv", "xlsx", "jsonl", "libsvm", "fasttext"
]
LabelsAs = Literal["written", "list", "indicator"]
Decimal = Literal[".", ","]
# How rows were read, as plain JSON values: the `_HABITS`, and the names of the columns that gave
# the "label", "weight", "group" and "id" or were "left_out"; and the `uses` of mixed columns. It
# holds nothing of any row.
Reading = Mapping[str, Any]

_HABITS = "encoding", "decimal", "no_header", "label_separator", "labels_as"
_CHOICES = {"format": Format, "kind": Kind, "decimal": Decimal, "labels_as": LabelsAs}


def to_remember(reading: Reading) -> dict[str, Any]:
    """The part that a model applies to later files."""
    return {name: reading[name] for name in ("label", "id", "uses", *_HABITS) if name in reading}


@dataclass(frozen=True)
class ReadOptions:
    """Plain JSON values. None leaves the choice to the reader. A .npz's arrays are its columns."""

    format: Format | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    label: str | None = None
    label_separator: str | None = None  # splits a cell into several labels
    labels_file: str | None = None  # a label for each row of all the files, in order
    kind: Kind | None = None
    columns: Sequence[str] = ()  # the features: numeric columns, vector columns or text columns
    uses: Mapping[str, Use] = field(default_factory=dict, hash=False)  # of columns, for mixed rows
    ignore: Sequence[str] = ()  # columns that are no features
    weight: str | None = None
    group: str | None = None
    id: str | None = None
    # Training and evaluating require labels. Predicting does not even parse them.
    labelled: bool = True
    no_header: bool = False  # columns then go by number, from 1
    labels_as: LabelsAs | None = None
    sheet: str | None = None
    image_root: str | None = "."  # where paths of images start from; with None, none is opened
    # A model's. It stands in for options that are not given, and yields to what a file shows.
    remembered: Reading = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(self.columns or self.uses))
        object.__setattr__(self, "kind", self.kind or ("mixed" if self.uses else None))
        object.__setattr__(self, "ignore", tuple(self.ignore))
        if self.labels_file:  # Workers that read it may have started in another folder.
            object.__setattr__(self, "labels_file", str(Path(self.labels_file).absolute()))
        for name, choices in _CHOICES.items():
            if (value := self.choice(name)) not in (None, *get_args(choices)):
                raise InputError(f"{name} must be one of {get_args(choices)}, not {value!r}")
        if self.label_separator == "":
            raise InputError("the label separator must not be empty")
        try:
            io.TextIOWrapper(io.BytesIO(), encoding := self.choice("encoding") or "utf-8")
        except LookupError as error:
            raise InputError(f"{encoding!r} is not a known text encoding") from error

    def choice(self, name: str) -> Any:
        return getattr(self, name) or self.remembered.get(name)

    @property
    def labels_only(self) -> bool:
        """For the labels file itself: the files of features are then read as unlabelled."""
        return self.labelled and bool(self.labels_file)

    @property
    def known_names(self) -> set[str]:
        """Column names by which a header can be told from data, in lower case."""
        names = self.choice("label") or "label", self.label or "label", *(self.columns or ["text"])
        known = {name.strip().casefold() for name in names}
        return {name for name in known if not (name.isdecimal() and self.choice("no_header"))}

    @property
    def habits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _HABITS}

    def reading(self, **columns: Any) -> Reading:
        found = {name: self.choice(name) for name in _HABITS} | columns
        return {name: value for name, value in found.items() if value}

    def expecting(self, kind: Kind, columns: Sequence[str], reading: Reading | None = None) -> Self:
        """For rows that must match a model or earlier rows. The user's own choices stand."""
        kind, remembered = self.kind or kind, self.remembered or reading or {}
        return replace(self, kind=kind, columns=self.columns or columns, remembered=remembered)
