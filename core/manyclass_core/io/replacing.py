"""Files that are written whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from manyclass_core.errors import InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a draft's path; the draft takes `path`'s place only if the block ends well.

    The result has the permissions that writing in place would give, and links are followed. Once
    the block is left, a `durable` file outlasts a power failure.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.touch()
        mode = (target if target.exists() else draft).stat().st_mode
        draft.chmod(0o600)
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(target)
        if durable:
            sync_folder(target.parent)
    except OSError as error:
        # The block may also fail in reading, which is no fault of this file.
        if error.errno in _NO_ROOM or str(error.filename) == str(draft):
            raise OSError(f"cannot write {path}: {error.strerror}") from error
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def sync_folder(folder: Path) -> None:
    """Make the names that were made, changed or removed in it outlast a power failure."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows opens no folder, and elsewhere one may be write-only.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as on some network file systems
            raise
    finally:
        os.close(descriptor)
