"""Lets several commands share a group of flags."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def with_flags(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replace each named parameter of a command by the parameters of the function that makes it."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        flags = {name: inspect.signature(make).parameters for name, make in groups.items()}
        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for group in (own, *flags.values())
            for parameter in group.values()
            if parameter.name not in groups
        ]

        @functools.wraps(command)
        def flagged(**arguments: Any) -> None:
            made = {
                name: make(**{flag: arguments.pop(flag) for flag in flags[name]})
                for name, make in groups.items()
            }
            command(**arguments, **made)

        flagged.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return flagged

    return decorate
