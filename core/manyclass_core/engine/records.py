"""Dataclasses as JSON beside named arrays, which is how tasks travel and states are saved.

An array is named by its path, such as "iterate.weights", and the JSON holds that name in its
place. Annotations say how to rebuild the value, so nothing names a class or a module.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Union, cast, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

import numpy as np

from manyclass_core.engine.pulled import PulledRows
from manyclass_core.numerics.arrays import Array, Arrays

# An object with a stored form of its own never changes, and that form may be slow to make.
_stored: WeakKeyDictionary[Any, Arrays] = WeakKeyDictionary()
_hints: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def flatten(value: Any, name_of: Callable[[str], str] = str) -> tuple[Any, Arrays]:
    """The JSON, and the arrays by name. `name_of` turns a path into a name."""
    arrays: Arrays = {}
    return _plain(value, "", arrays, name_of), arrays


def _plain(value: Any, path: str, arrays: Arrays, name_of: Callable[[str], str]) -> Any:
    if isinstance(value, np.ndarray | PulledRows):
        arrays[name := name_of(path.removeprefix("."))] = cast(Array, value)
        return name
    if hasattr(value, "from_arrays"):
        value = _stored.get(value) or _stored.setdefault(value, value.to_arrays())
    elif is_dataclass(value):
        value = {member.name: getattr(value, member.name) for member in fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item, f"{path}.{key}", arrays, name_of) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, f"{path}.{at}", arrays, name_of) for at, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def rebuild(kind: Any, plain: Any, arrays: Mapping[str, Array]) -> Any:
    """The inverse of `flatten`, for a value of the annotation `kind`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if plain is None:
        return None
    if kind == Array or (origin is Union and Array in arguments and isinstance(plain, str)):
        return arrays[plain]
    if origin is Union:
        *others, last = (option for option in arguments if option is not NoneType)
        fitting = (
            one for one in others if is_dataclass(one) and _hints(one).keys() == plain.keys()
        )
        return rebuild(next(fitting, last), plain, arrays)
    if origin is dict:
        return {key: rebuild(arguments[1], item, arrays) for key, item in plain.items()}
    if origin in (list, tuple):
        return origin(rebuild(arguments[0], item, arrays) for item in plain)
    if hasattr(kind, "from_arrays"):
        return kind.from_arrays({key: arrays[name] for key, name in plain.items()})
    if isinstance(kind, type) and is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{key: rebuild(hints[key], item, arrays) for key, item in plain.items()})
    return plain
