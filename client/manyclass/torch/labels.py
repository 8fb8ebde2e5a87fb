"""Checks a batch's labels, which are as `F.cross_entropy` takes them."""

import torch
from torch import Tensor

from manyclass_core.errors import InputError

IGNORED = -100


def flat_labels(x: Tensor, y: Tensor) -> Tensor:
    if y.is_floating_point() or y.shape != x.shape[:-1]:
        raise InputError(
            f"features of shape {tuple(x.shape)} need whole labels of shape "
            f"{tuple(x.shape[:-1])}, not {y.dtype} of shape {tuple(y.shape)}"
        )
    return y.reshape(-1).long()


def check_range(labels: Tensor, classes: int) -> None:
    """Waits for the device, to name the label."""
    if len(wrong := labels[_outside(labels, classes)]):
        raise InputError(f"label {int(wrong[0])} is not from 0 to {classes - 1}")


def assert_range(labels: Tensor, classes: int) -> None:
    """Never waits. A CPU raises at once, and an accelerator when it gets here."""
    try:
        message = f"a label is not from 0 to {classes - 1}"
        torch._assert_async(~_outside(labels, classes).any(), message)
    except RuntimeError:
        check_range(labels, classes)
        raise


def _outside(labels: Tensor, classes: int) -> Tensor:
    return (labels.clamp(0, classes - 1) != labels) & (labels != IGNORED)
