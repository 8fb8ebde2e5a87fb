"""Whether a command may write where it was told to."""

import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from manyclass.cli import display
from manyclass_core.errors import InputError


def check_output(out: Path | None, inputs: Sequence[Path]) -> None:
    """Before the work, whose result would otherwise have nowhere to go."""
    if out is None:
        raise InputError("give --out MODEL, the file to write")
    folder = out.resolve().parent
    if not folder.is_dir():
        raise InputError(f"cannot write {out}: {folder} is not a folder that can be written to")
    if out.exists() and not out.is_file():
        raise InputError(f"cannot write {out}: it is not a regular file")
    for given in inputs:
        if out.exists() and any(map(out.samefile, _files_of(given))):
            raise InputError(f"writing {out} would overwrite an input")
        if given.is_dir() and folder.is_relative_to(given.resolve()):
            raise InputError(f"cannot write {out}: all that is in {given} is read as data")
    try:  # Only trying it tells of permissions, quotas and a full disk alike.
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(1024))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error


def warn_of_little_room(model_bytes: int, folders: Sequence[Path]) -> None:
    """The size is an estimate, and room can still be made, so the run goes on."""
    for folder in dict.fromkeys(folders):
        if (free := shutil.disk_usage(folder).free) < model_bytes:
            print(
                f"manyclass: the model will take about {display.size(model_bytes)}, but "
                f"{folder} has only {display.size(free)} free; make room before the run ends",
                file=sys.stderr,
            )


def _files_of(data: Path) -> list[Path]:
    if data.is_file():  # as is usual; loading the readers would delay the cluster's start
        return [data]
    from manyclass_core.data.read import expand

    try:
        return [file for file in expand(data) if file.exists()]
    except InputError:  # Reading says so, unless it is a name on the workers.
        return []
