"""A model that follows its file."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from manyclass_core.errors import describe
from manyclass_core.model.model import Model

_log = logging.getLogger(__name__)


class LiveModel:
    """A request takes `model` once and keeps it, so a swap never shows halfway through one."""

    def __init__(self, path: Path, reject: float | None = None, exact: bool = False) -> None:
        self._path, self._reject, self._exact = path, reject, exact
        self._seen = self._stamp()
        self.model, self.loaded, self.stale = self._load(), time.time(), False

    def refresh(self) -> None:
        """Take up the file if it has changed. One that does not open leaves the old model be."""
        if (stamp := self._stamp()) == self._seen:
            return
        self._seen = stamp
        try:
            model = self._load()
        except Exception as error:  # Whatever is wrong with the file, requests must go on.
            _log.warning("Keeping the model already loaded: %s", describe(error))
            self.stale = True
            return
        if self._stamp() == stamp:  # Else it was written to meanwhile, and may be half of each.
            self.model, self.loaded, self.stale = model, time.time(), False
            _log.info("Loaded %s: %s classes", self._path, f"{len(model.classes):,}")

    def _load(self) -> Model:
        model = Model.load(self._path)
        model = model.without_index() if self._exact else model
        model = model if self._reject is None else model.rejecting(self._reject)
        model.rank(model.blank())  # It loads all that the first request would otherwise wait for.
        if model.inputs and model.inputs.pretrained:
            model.inputs.pretrained.load()
        return model

    def _stamp(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            facts = self._path.stat()
            return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
        return None
