"""Sparse gradients in which a row may come several times, and counts as the sum of its entries.

`coalesce` would wait for the device, to learn how many rows there are. These need not know.
"""

import torch
from torch import Tensor


def summed(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient's rows, some perhaps repeated, and for each the sum of all its entries."""
    rows, values = gradient._indices()[0], gradient._values()
    if gradient.is_coalesced():
        return rows, values
    if len(rows) > len(gradient):  # A place for every row is then less work. The first fills gaps.
        sums = values.new_zeros(gradient.shape).index_add_(0, rows, values)
        rows = rows[:1].repeat(len(gradient)).scatter_(0, rows, rows)
        return rows, sums.index_select(0, rows)
    places = _places(gradient)
    return rows, _sums_at(places, values).index_select(0, places)


def each_once(gradient: Tensor) -> Tensor:
    """Each row's sum, among zeros."""
    return _sums_at(_places(gradient), gradient._values())


def add_once(gradient: Tensor, terms: Tensor) -> None:
    """Add each row's term, which is given for every one of its entries."""
    places = _places(gradient)
    repeats = _sums_at(places, torch.ones_like(places))[places]
    gradient._values().add_(terms / repeats.view(-1, *[1] * gradient.dense_dim()))


def _places(gradient: Tensor) -> Tensor:
    """For each entry, a place that it shares with the others of its row."""
    rows = gradient._indices()[0]
    return torch.searchsorted(rows.sort().values, rows)


def _sums_at(places: Tensor, values: Tensor) -> Tensor:
    return torch.zeros_like(values).index_add_(0, places, values)
