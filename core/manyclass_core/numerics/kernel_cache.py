"""Compiled kernels on disk, in the folder that Numba would use.

Numba's own cache goes by a kernel's own file, though the machine code also holds the kernels that
it calls and the constants that it names. It also fails on a damaged entry or a full disk. Here each
signature has one file, which starts with a hash of those sources and of its own content. A file
that is stale, damaged or half written is passed over, and then written anew in the same place.
"""

import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from hashlib import sha256
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_HASH_BYTES = 32
_KEPT_SECONDS = 30 * 24 * 3600  # Nothing else would remove the files of a kernel that is gone.


class KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: FunctionType, options: object) -> None:
        self._function, self._options = function, options

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would now import all of its compiler, and scipy.linalg. Machine code needs only
        # the runtime, and the secret that `hash` is salted with.
        import numba.cpython.hashing  # noqa: F401

        rtsys.initialize(context)
        with suppress(OSError, RuntimeError):  # No such file, or no folder that can be written to.
            content = self._path(signature, context.codegen()).read_bytes()
            if content[:_HASH_BYTES] == self._hash(code := content[_HASH_BYTES:]):
                return self._format.rebuild(context, pickle.loads(code))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, RuntimeError):
            if self._format.check_cachable(compiled):
                path = self._path(signature, compiled.codegen)
                code = dumps(self._format.reduce(compiled))
                _remove_old_files(path.parent)
                path.write_bytes(self._hash(code) + code)

    @cached_property
    def _format(self) -> Any:
        return CompileResultCacheImpl(self._function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        variant = function.__qualname__, signature, codegen.magic_tuple(), sys.version_info[:2]
        # Kernels made for different widths differ only in these, and must not evict each other.
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        numbers = [value for value in cells if isinstance(value, Number)]
        key = sha256(repr((variant, numbers)).encode()).hexdigest()[:16]
        name = f"{Path(function.__code__.co_filename).stem}.{function.__name__}.{key}.nbc"
        return Path(self._format.locator.get_cache_path(), name)

    def _hash(self, code: bytes) -> bytes:
        digest = sha256(f"{numba.__version__} {np.__version__} {self._options}".encode())
        for part in (*_sources(self._function, set()), code):
            digest.update(part)
        return digest.digest()


def _sources(function: FunctionType, seen: set[FunctionType]) -> Iterator[bytes]:
    """The function's file, the constants that it names, and the same for all that it may call."""
    seen.add(function)
    yield _content(function.__code__.co_filename)
    codes = list(_with_nested(function.__code__))
    # The file may have been upgraded since this process imported it.
    for code in codes:
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
        yield repr((code.co_code, code.co_names, constants)).encode()
    package = function.__module__.partition(".")[0]
    names = [name for code in codes for name in code.co_names]
    values = [function.__globals__.get(name) for name in names]
    values += [function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]
    modules = set()
    for value in values:  # which grows
        # A kernel or an intrinsic stands for its Python function.
        match value := getattr(value, "__dict__", {}).get("__wrapped__", value):
            case Number() | str() | bytes() | np.ndarray() | np.generic() | np.dtype():
                yield pickle.dumps(value)
            case tuple():
                values += value
            case ModuleType() if value.__name__.startswith(package) and value not in modules:
                modules.add(value)
                values += map(vars(value).get, names)
            case FunctionType() if value.__module__.startswith(package) and value not in seen:
                yield from _sources(value, seen)
            case type() if value.__module__.startswith(package):  # a named tuple, or an enum
                yield _content(sys.modules[value.__module__].__file__)
            case type():
                yield repr(value).encode()


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


@cache
def _content(file: str) -> bytes:
    return Path(file).read_bytes()


def _remove_old_files(folder: Path) -> None:
    for path in folder.glob("*.nb[ci]"):
        with suppress(OSError):  # Another process was quicker.
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()
