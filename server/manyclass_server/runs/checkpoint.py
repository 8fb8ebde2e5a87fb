"""A run's state on disk: one file for each array, and a manifest that names them.

Arrays never change, so only new ones are written. The manifest is replaced last, atomically, and
files are removed only after that: whenever the server dies, the folder holds a whole checkpoint.
"""

import json
import os
import uuid
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from manyclass_core.engine.plan import Next, State, transitions
from manyclass_core.engine.progress import Progress
from manyclass_core.engine.records import flatten, rebuild
from manyclass_core.errors import InputError, TrainingError
from manyclass_core.io.tensor_file import load_tensors, save_tensors
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, Arrays, blocks
from manyclass_core.settings import Settings
from manyclass_server.runs.migration import from_format_1

FORMAT_VERSION = 2
_MANIFEST = "manifest.safetensors"


@dataclass(frozen=True)
class Snapshot:
    """A state that can be written while the run moves on."""

    values: str
    arrays: Arrays


@dataclass(frozen=True)
class _Saved:
    """All of a run but what comes next, whose type follows from its transition."""

    settings: Settings
    shards: int
    init: Model | None
    round: int
    earlier_rounds: int
    progress: Progress
    best: Model | None
    seconds: float


class Checkpoint:
    def __init__(self, folder: Path, run: str) -> None:
        self._folder = folder
        self._identity = {"format": "manyclass.checkpoint", "run": run}
        self._files: dict[int, tuple[Array, str]] = {}  # by id(), which the reference keeps valid

    def snapshot(self, state: State[Model]) -> Snapshot:
        saved = {member.name: getattr(state, member.name) for member in fields(_Saved)}
        values, arrays = flatten(saved | {"next": state.next})
        return Snapshot(json.dumps(values), arrays)

    def write(self, snapshot: Snapshot) -> None:
        self._folder.mkdir(exist_ok=True)
        files = dict(self._files)
        try:
            for name, array in snapshot.arrays.items():
                if id(array) not in files:
                    files[id(array)] = array, self._write_array(name, array)
            self._sync_folder()
            names = {name: files[id(array)][1] for name, array in snapshot.arrays.items()}
            content = np.frombuffer(json.dumps([snapshot.values, names]).encode(), np.uint8)
            about = self._identity | {"format_version": str(FORMAT_VERSION)}
            save_tensors(self._folder / _MANIFEST, {"json": content}, about)
            self._files = {id(array): files[id(array)] for array in snapshot.arrays.values()}
            self._sync_folder()
        finally:
            kept = {_MANIFEST, *(file for _, file in self._files.values())}
            for path in self._folder.iterdir():
                if path.name not in kept:
                    path.unlink()

    def read(self) -> State[Model]:
        try:
            manifest, identity = load_tensors(self._folder / _MANIFEST)
            version = identity.pop("format_version", None)
            if identity != self._identity or version not in ("1", str(FORMAT_VERSION)):
                raise InputError(f"{self._folder / _MANIFEST}: not a checkpoint of this run")
            text, names = json.loads(manifest["json"].tobytes())
            loaded = {file: self._read_array(file) for file in set(names.values())}
        except (InputError, json.JSONDecodeError) as error:
            raise TrainingError(f"cannot resume from the checkpoint: {error}") from error
        self._files = {id(array): (array, file) for file, array in loaded.items()}
        arrays = {name: loaded[file] for name, file in names.items()}
        values = json.loads(text)
        if version == "1":
            return from_format_1(values, arrays)
        if (then := values.pop("next")) is not None:
            kind = transitions[then["transition"]].state_type
            then = Next(then["transition"], rebuild(kind, then["state"], arrays))
        return State(**vars(rebuild(_Saved, values, arrays)), next=then)

    def _write_array(self, name: str, array: Array) -> str:
        values = array.reshape(-1)
        if any(np.isnan(values[block]).any() for block in blocks(len(values), 1 << 18)):
            raise TrainingError(f"training diverged: {name} holds NaN")
        file = f"{uuid.uuid4().hex}.safetensors"
        save_tensors(self._folder / file, {file: array})
        return file

    def _read_array(self, file: str) -> Array:
        arrays, _ = load_tensors(self._folder / file, mapped=False)
        if file not in arrays:
            raise InputError(f"{self._folder / file}: not a part of this checkpoint")
        return arrays[file]

    def _sync_folder(self) -> None:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
