"""Which files the user's paths name, and what their folders say about them."""

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

from manyclass_core.data.checks import refusing
from manyclass_core.errors import InputError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

STANDARD_INPUT = Path("-")

_SPLIT = re.compile(r"(\w+)-\d{5}-of-\d{5}.*")
_HELD_OUT = {"test", "validation", "valid", "dev"}
_DAMAGE = OSError, ValueError, LookupError, TypeError, RecursionError
_UNREAD = {".hoodie": "a Hudi table", "metadata/*.metadata.json": "an Iceberg table"}


def expand(paths: Paths) -> list[Path]:
    """The files that paths, globs and folders name, each folder and glob in sorted order."""
    files: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(given)
        if path == STANDARD_INPUT or os.path.lexists(path):
            matches = [path]
        else:
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        found = dict.fromkeys(file for match in matches for file in _files_in(match))
        if not found:
            raise InputError(f"{given}: {'holds no files' if matches else 'no such file'}")
        files.extend(found)
    if not files:
        raise InputError("no data was given")
    return files


def live(files: Iterable[Path]) -> list[Path]:
    """Less those that their Delta table has removed, even if a glob or a shell has named them."""
    listed = cache(_delta_files)

    def is_live(file: Path) -> bool:
        return all(file in table for table in map(listed, file.parents) if table is not None)

    return [file for file in files if file.suffix != ".parquet" or is_live(file.resolve())]


def partition_keys(path: Path) -> dict[str, str]:
    """The columns in a path such as t/label=bird/x.parquet, where Hive's null is empty."""
    folders = takewhile(lambda name: "=" in name[1:], reversed(path.absolute().parent.parts))
    pairs = (name.replace("__HIVE_DEFAULT_PARTITION__", "").split("=", 1) for name in folders)
    return {_unquoted(key): _unquoted(value) for key, value in reversed(list(pairs))}


def _unquoted(text: str) -> str:
    from urllib.parse import unquote  # Slow to import, and seldom needed.

    return unquote(text)


def names_of(paths: Sequence[Path]) -> str:
    """How a message refers to these files."""
    first = "standard input" if paths[0] == STANDARD_INPUT else str(paths[0])
    return f"{first} and {len(paths) - 1} more" if len(paths) > 1 else first


def _files_in(path: Path) -> list[Path]:
    """All below a folder, except hidden files and markers such as _SUCCESS."""
    if not path.is_dir():
        return [path]
    _check_readable(path)
    if (path / "state.json").exists() and (path / "dataset_info.json").exists():
        return sorted(path.glob("data-*.arrow"))  # Hugging Face keeps its caches beside them.
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
    )
    splits = {match[1] for file in files if (match := _SPLIT.fullmatch(file.name))}
    if ("train" in splits and splits & _HELD_OUT) or (path / "dataset_dict.json").exists():
        raise InputError(f"{path}: holds several splits of a data set; name the files of one")
    return files


def _check_readable(folder: Path) -> None:
    for mark, what in _UNREAD.items():
        if any(folder.glob(mark)):
            raise InputError(f"{folder}: {what} may hold removed rows; export it as plain Parquet")


def _delta_files(folder: Path) -> set[Path] | None:
    _check_readable(folder)
    if not (folder / "_delta_log").is_dir():
        return None
    commits, files = sorted(folder.glob(f"_delta_log/{'[0-9]' * 20}.json")), set[Path]()
    unread = InputError(
        f"{folder}: a Delta table with deletion vectors, renamed columns or a log that has been "
        "cleaned up; export it as plain Parquet"
    )
    if not commits or int(commits[-1].stem) != len(commits) - 1:
        raise unread
    with refusing(f"{folder}: a damaged Delta log", *_DAMAGE):
        for line in (line for commit in commits for line in commit.read_bytes().splitlines()):
            match json.loads(line.strip() or b"{}"):
                case {"metaData": {"configuration": {"delta.columnMapping.mode": "name" | "id"}}}:
                    raise unread
                case {"add": {"deletionVector": dict()}}:
                    raise unread
                case {"add": added}:
                    files.add(folder / _unquoted(added["path"]))
                case {"remove": removed}:
                    files.discard(folder / _unquoted(removed["path"]))
    if not all(file.is_relative_to(folder) and file.exists() for file in files):
        raise InputError(f"{folder}: files that its Delta log lists are missing")
    return files
