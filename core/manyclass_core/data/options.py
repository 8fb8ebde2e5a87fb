"""What a user may say about how to read data. Importing this loads no other library."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self, get_args

from manyclass_core.errors import InputError

Kind = Literal["dense", "sparse", "text"]
Format = Literal["npz", "npy", "tensors", "parquet", "csv", "jsonl", "libsvm", "fasttext"]


@dataclass(frozen=True)
class ReadOptions:
    """Plain JSON values. None leaves the choice to the reader. A .npz's arrays are its columns."""

    format: Format | None = None
    encoding: str = "utf-8-sig"
    decimal: Literal[".", ","] | None = None
    label: str | None = None
    label_separator: str | None = None  # splits a cell into several labels
    labels_file: str | None = None  # a label for each row of all the files, in order
    kind: Kind | None = None
    columns: Sequence[str] = ()  # the features: numeric columns, vector columns or text columns
    ignore: Sequence[str] = ()  # columns that are no features
    weight: str | None = None
    group: str | None = None
    id: str | None = None
    # Training and evaluating require labels. Predicting does not even parse them.
    labelled: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(self.columns))
        object.__setattr__(self, "ignore", tuple(self.ignore))
        if self.labels_file:  # Workers that read it may have started in another folder.
            object.__setattr__(self, "labels_file", str(Path(self.labels_file).absolute()))
        for name, choices in (("format", Format), ("kind", Kind), ("decimal", Literal[".", ","])):
            if (value := getattr(self, name)) not in (None, *get_args(choices)):
                raise InputError(f"{name} must be one of {get_args(choices)}, not {value!r}")
        if self.label_separator == "":
            raise InputError("the label separator must not be empty")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError as error:
            raise InputError(f"{self.encoding!r} is not a known text encoding") from error

    @property
    def known_names(self) -> set[str]:
        """Column names by which a header can be told from data, in lower case."""
        names = (self.label or "label", *(self.columns or ["text"]))
        return {name.strip().casefold() for name in names}

    def expecting(self, kind: Kind, columns: Sequence[str]) -> Self:
        """For rows that must match a model or earlier rows. The user's own choices stand."""
        return replace(self, kind=self.kind or kind, columns=self.columns or columns)
