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
    places = _leaders(gradient)
    return rows, _sums_at(places, values).index_select(0, places)


def each_once(gradient: Tensor) -> Tensor:
    """Each row's sum, among zeros."""
    return _sums_at(_leaders(gradient), gradient._values())


def add_once(gradient: Tensor, terms: Tensor) -> None:
    """Add each row's term, which is given for every one of its entries."""
    leads = _leaders(gradient) == torch.arange(len(terms), device=terms.device)
    gradient._values().add_(terms * leads.view(-1, *[1] * gradient.dense_dim()))


def _leaders(gradient: Tensor) -> Tensor:
    """For each entry, the place of the one that stands for all entries of its row."""
    rows = gradient._indices()[0]
    entries = torch.arange(len(rows), device=rows.device)
    return rows.new_empty(len(gradient)).scatter_(0, rows, entries).index_select(0, rows)


def _sums_at(places: Tensor, values: Tensor) -> Tensor:
    return torch.zeros_like(values).index_add_(0, places, values)
