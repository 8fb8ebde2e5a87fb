"""What a user may choose about a run. None of it needs choosing.

The ranges are not left to pydantic, whose import would add a tenth to a small local run.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, NoReturn, Self

from manyclass_core.errors import InputError

_CHOICES: dict[str, tuple[object, ...]] = {
    "method": ("auto", "paper"),
    "class_weight": ("balanced",),
    "projection": ("gaussian", "fitted"),
    "merge": ("agreement", "mean"),
    "step_rule": ("sgd", "adagrad"),
    "keep": ("projected", "recovered"),
    **dict.fromkeys(
        ("class_sampling", "closed_form", "raw", "proximal", "averaged_iterate"), (True, False)
    ),
}
# Whole numbers from 1 up to these.
_COUNTS = {
    "projected_width": 2**31,
    "stages": 10_000,
    "stage_steps": 10**9,
    "local_steps": 10**6,
    "fixed_local_steps": 10**6,
    "batch": 2**16,
}
_POSITIVE = ("time_limit", "link_speed", "step_size", "penalty", "smoothness", "pl_constant")


@dataclass(frozen=True)
class Settings:
    """Plain JSON values. None leaves the choice to the method.

    A setting that would have no effect is refused. docs/method.md explains each.
    """

    method: Literal["auto", "paper"] = "auto"
    seed: int = 0
    time_limit: float | None = None
    class_weight: Literal["balanced"] | None = None
    precision: float | None = None  # how often the rows marked as accepted are to be right
    link_speed: float | None = None  # Mbit/s at the server; a slow link gets fewer, longer rounds

    # For experiments on dense rows, under either method.
    projection: Literal["gaussian", "fitted"] | None = None
    projected_width: int | None = None  # m; the rows' width or more is no projection
    step_size: float | None = None  # of the first stage; η₀ under the paper method
    merge: Literal["agreement", "mean"] | None = None
    class_sampling: bool | None = None
    closed_form: bool | None = None  # False starts from zero, as the paper method does

    # For the paper method alone.
    penalty: float | None = None  # λ
    smoothness: float | None = None  # L
    pl_constant: float | None = None  # μ
    stages: int | None = None
    decay: float | None = None  # c₁
    stage_steps: int | None = None  # T₁
    local_steps: int | None = None  # I₁
    fixed_local_steps: int | None = None  # I of every stage
    batch: int | None = None
    raw: bool | None = None  # rows are neither centred nor scaled, and there is no bias
    proximal: bool | None = None
    averaged_iterate: bool | None = None
    step_rule: Literal["sgd", "adagrad"] | None = None
    keep: Literal["projected", "recovered"] | None = None

    def __post_init__(self) -> None:
        for name in ("method", "seed", *self._given("time_limit")):
            _check_value(name, getattr(self, name))
        if self.method == "paper":
            self._check_paper()
        else:
            for name in self._given("penalty"):
                _refuse(name, "is for the paper method alone")
        if self.closed_form is None:
            object.__setattr__(self, "closed_form", self.method == "auto")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From a user's keyword arguments, which may be mistyped."""
        known = [member.name for member in fields(cls)]
        for name in keywords.keys() - set(known):
            raise InputError(f"there is no setting {name!r}; there are {', '.join(known)}")
        return cls(**keywords)

    @property
    def raw_rows(self) -> bool:
        """L and μ describe the user's own rows, so giving them leaves those as they are."""
        if self.raw is None:
            return self.smoothness is not None and self.projection != "fitted"
        return self.raw

    def check_continuing(self) -> None:
        """Refuse what a run that continues a model cannot heed."""
        if self.method == "paper" or not self.closed_form:
            raise InputError("a run that starts from zero cannot continue a model")
        if self.projection or self.projected_width:
            raise InputError("a model that is continued keeps its own projection")

    def check_rows(self, kind: str) -> None:
        """Refuse what does not apply to this kind of rows."""
        if kind == "dense":
            return
        if self.method == "paper":
            raise InputError(f"the paper method takes dense rows, not {kind} ones")
        for name in self._given("link_speed"):
            if not (name == "closed_form" and self.closed_form):
                _refuse(name, f"is for dense rows, not {kind} ones")

    def check_projection(self, projected_width: int, width: int) -> None:
        if self.projection == "gaussian" and projected_width >= width:
            raise InputError(f"a gaussian projection needs a projected width below {width}")

    def _given(self, first: str) -> list[str]:
        """The fields that are set, from this one on."""
        names = [member.name for member in fields(self)]
        return [name for name in names[names.index(first) :] if getattr(self, name) is not None]

    def _check_paper(self) -> None:
        if self.closed_form:
            _refuse("closed_form", "is no part of the paper method, which starts from zero")
        if self.link_speed:
            _refuse("link_speed", "is no part of the paper method; set local steps instead")
        if (self.smoothness is None) != (self.pl_constant is None):
            raise InputError("give both smoothness and pl constant, or neither")
        if self.smoothness and self.pl_constant:
            if self.pl_constant > self.smoothness:
                raise InputError("pl constant cannot be above smoothness")
            self._exclude("smoothness", "decay", "stage_steps", "local_steps", "step_rule")
        if self.fixed_local_steps:
            self._exclude("fixed_local_steps", "local_steps")
        if self.raw and self.projection == "fitted":
            raise InputError("a fitted projection centres and scales the rows: they cannot be raw")
        if self.step_rule == "adagrad" and (self.raw or self.proximal or self.averaged_iterate):
            raise InputError("adagrad steps have a bias, no proximal term and no averaged iterate")

    def _exclude(self, given: str, *others: str) -> None:
        for name in others:
            if getattr(self, name) is not None:
                _refuse(name, f"cannot be set together with {given.replace('_', ' ')}")


def _check_value(name: str, value: object) -> None:
    number = float(value) if isinstance(value, Real) else math.nan
    if name in _CHOICES:
        fits, wanted = value in _CHOICES[name], " or ".join(map(str, _CHOICES[name]))
    elif name in _COUNTS:
        fits = isinstance(value, Integral) and 1 <= number <= _COUNTS[name]
        wanted = f"a whole number from 1 to {_COUNTS[name]:,}"
    elif name in _POSITIVE:
        fits, wanted = 0 < number < math.inf, "above 0"
    elif name == "precision":
        fits, wanted = 0 < number < 1, "above 0 and below 1"
    elif name == "decay":
        fits, wanted = 0 <= number <= 1, "from 0 to 1"
    else:
        fits = isinstance(value, Integral) and 0 <= int(value) < 2**63
        wanted = "a whole number from 0 to 2^63 - 1"
    if not fits:
        _refuse(name, f"must be {wanted}, not {value!r}")


def _refuse(name: str, reason: str) -> NoReturn:
    raise InputError(f"{name.replace('_', ' ')} {reason}")
