"""A run's state on disk: one file for each array, and a manifest that names them.

Arrays never change, so only new ones are written. The manifest is replaced last, atomically, and
files are removed only after that: whenever the server dies, the folder holds a whole checkpoint.
"""

import json
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from manyclass_core.engine.plan import State
from manyclass_core.engine.progress import Progress
from manyclass_core.engine.store import Board
from manyclass_core.errors import InputError, TrainingError
from manyclass_core.io.tensor_file import load_tensors, save_tensors
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array, Arrays, blocks, prefixed, under
from manyclass_core.settings import Settings
from manyclass_core.status import typed

FORMAT_VERSION = 1
_MANIFEST = "manifest.safetensors"
_MODELS = ("init", "best")


@dataclass(frozen=True)
class Snapshot:
    """A state that can be written while the run moves on."""

    values: str
    arrays: Arrays


class Checkpoint:
    def __init__(self, folder: Path, run: str) -> None:
        self._folder = folder
        self._identity = {
            "format": "manyclass.checkpoint",
            "format_version": str(FORMAT_VERSION),
            "run": run,
        }
        self._files: dict[int, tuple[Array, str]] = {}  # by id(), which the reference keeps valid
        self._model_arrays: dict[Model, Arrays] = {}

    def snapshot(self, state: State) -> Snapshot:
        models = {name: model for name in _MODELS if (model := getattr(state, name)) is not None}
        self._model_arrays = {
            model: self._model_arrays.get(model) or model.to_arrays() for model in models.values()
        }
        arrays = prefixed("board", state.board)
        for name, model in models.items():
            arrays |= prefixed(name, self._model_arrays[model])
        plain = ("shards", "next_move", "round", "notes", "seconds")
        values = {name: getattr(state, name) for name in plain}
        values |= {"settings": asdict(state.settings), "progress": asdict(state.progress)}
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
            save_tensors(self._folder / _MANIFEST, {"json": content}, self._identity)
            self._files = {id(array): files[id(array)] for array in snapshot.arrays.values()}
            self._sync_folder()
        finally:
            kept = {_MANIFEST, *(file for _, file in self._files.values())}
            for path in self._folder.iterdir():
                if path.name not in kept:
                    path.unlink()

    def read(self) -> State:
        try:
            manifest, identity = load_tensors(self._folder / _MANIFEST)
            if identity != self._identity:
                raise InputError(f"{self._folder / _MANIFEST}: not a checkpoint of this run")
            text, names = json.loads(manifest["json"].tobytes())
            loaded = {file: self._read_array(file) for file in set(names.values())}
        except (InputError, json.JSONDecodeError) as error:
            raise TrainingError(f"cannot resume from the checkpoint: {error}") from error
        self._files = {id(array): (array, file) for file, array in loaded.items()}
        arrays = {name: loaded[file] for name, file in names.items()}
        values = json.loads(text)
        values["settings"] = Settings(**values["settings"])
        values["progress"] = typed(Progress, values["progress"])
        for name in _MODELS:
            values[name] = Model.from_arrays(found) if (found := under(name, arrays)) else None
        return State(board=Board(under("board", arrays)), **values)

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
