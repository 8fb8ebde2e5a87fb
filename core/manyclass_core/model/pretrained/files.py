"""Where an encoder's files are, and which of them may be read."""

import hashlib
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from manyclass_core.data.checks import refusing
from manyclass_core.errors import InputError

# Settings, vocabularies and weights: no code, and no pickle.
_READ = ["*.json", "*.txt", "*.model", "*.safetensors"]
_UNREAD = [".*", "onnx/*", "openvino/*", "checkpoint-*", "*.fp16.safetensors"]


@dataclass(frozen=True)
class Files:
    folder: Path
    names: tuple[str, ...]

    @classmethod
    def within(cls, folder: Path) -> Self:
        from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

        found = (
            path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
        )
        names = sorted(filter_repo_objects(found, allow_patterns=_READ, ignore_patterns=_UNREAD))
        if not any(name.endswith(".safetensors") for name in names):
            raise InputError("has no weights in safetensors files, and pickles are never loaded")
        return cls(folder, tuple(names))

    @classmethod
    def fetch(cls, name: str, revision: str | None) -> Files:
        """From the Hugging Face hub. A revision that is on this machine needs no network."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        def download(offline: bool) -> Files:
            folder = snapshot_download(
                name,
                revision=revision,
                allow_patterns=_READ,
                ignore_patterns=_UNREAD,
                local_files_only=offline,
                max_workers=1,  # One file has nearly all the bytes.
            )
            return cls.within(Path(folder))

        if revision:
            with suppress(OSError, ValueError):
                return download(offline=True)
        # The hub's client passes on the errors of its HTTP library.
        quiet = nullcontext() if sys.stderr.isatty() else disable_progress_bars()
        with quiet, refusing("is no folder, and cannot be fetched", Exception):
            return download(offline=False)

    def digest(self) -> str:
        total = hashlib.sha256()
        for name in self.names:
            with (self.folder / name).open("rb") as file:
                total.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()

    @contextmanager
    def alone(self) -> Iterator[Path]:
        """A folder of these files and no others, so that no library can fall back on a pickle."""
        with tempfile.TemporaryDirectory() as folder:
            for name in self.names:
                (link := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to((self.folder / name).resolve())
            yield Path(folder)
