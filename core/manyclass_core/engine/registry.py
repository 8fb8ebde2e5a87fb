"""Names for the functions of a method, so that a task or a checkpoint can refer to one."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

_METHODS = "manyclass_core.recipes."

Entry = TypeVar("Entry", bound=Callable[..., Any])
Function = TypeVar("Function", bound=Callable[..., Any])


def name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__.removeprefix(_METHODS)}.{function.__name__}"


class Registry[Entry: Callable[..., Any]]:
    """A decorator. Only what it has marked can be looked up; modules load on first use."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}

    def __call__(self, function: Function) -> Function:
        self._entries[name_of(function)] = cast(Entry, function)
        return function

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            import_module(_METHODS + name.rpartition(".")[0])
        return self._entries[name]
