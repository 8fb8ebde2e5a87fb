"""Gives classes new names. Classes that end with one name are merged.

Renaming changes no logit. A merged class is what its recipe would make of the pooled rows, as far
as the weights tell: one weight row cannot be the sum of two classes' probabilities.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from manyclass_core.data.checks import listed, located, quoted
from manyclass_core.data.labels import UNKNOWN, Labels, as_strings, positions
from manyclass_core.data.objects import as_labels, is_table
from manyclass_core.data.options import ReadOptions
from manyclass_core.data.read import read_labels
from manyclass_core.errors import InputError
from manyclass_core.model.encoders.parts import PartsEncoder
from manyclass_core.model.encoders.sparse import SparseEncoder
from manyclass_core.model.enrolment import DenseEnrolment, SparseEnrolment
from manyclass_core.model.learned import renumbered
from manyclass_core.model.model import Model
from manyclass_core.model.quantised import stored_like
from manyclass_core.numerics.arrays import Array, lengths_of, normalised
from manyclass_core.recipes.parts.sums import Terms, part_of, weights_of
from manyclass_core.recipes.sparse.closed_form import bias_of


@dataclass(frozen=True, eq=False)
class _Regrouping:
    classes: Array  # the new names
    places: Array  # of each old class among them
    counts: Array  # of the old classes

    @cached_property
    def sources(self) -> Array:
        """One old class for each new one."""
        return np.unique(self.places, return_index=True)[1]

    @cached_property
    def members(self) -> Array:
        """The old classes that are merged."""
        return np.flatnonzero(np.bincount(self.places)[self.places] > 1)

    @cached_property
    def merged(self) -> Array:
        return np.unique(self.places[self.members])

    @cached_property
    def rows(self) -> Array:
        """Of each member."""
        rows: Array = np.maximum(self.counts[self.members], 1)
        return rows

    @cached_property
    def totals(self) -> Array:
        """The rows of each merged class."""
        return np.bincount(self.places[self.members], self.rows)[self.merged]

    def mean(self, values: Array) -> Array:
        """For each merged class, of its members' values, by their rows."""
        groups = self.merged.searchsorted(self.places[self.members])
        shares = self.rows / self.totals[groups], (groups, np.arange(len(groups)))
        means: Array = (sparse.csr_array(shares) @ values).astype(np.float32)
        return means


def rename_classes(model: Model, mapping: Any) -> Model:
    old, new = _read_pairs(mapping)
    found = positions(old, model.classes)
    if len(unknown := old[found == UNKNOWN]):
        raise InputError(f"the model has no class {listed(as_strings(unknown).tolist())}")
    names = model.classes.copy() if new.dtype != object else model.classes.astype(object)
    names[found] = new
    for row in np.flatnonzero(names[found] != new)[:1]:
        raise InputError(f"the class {quoted(str(old[row]))} is given more than one new name")
    renamed = Labels.one_each(names)
    if len(renamed.names) < 2:
        raise InputError("a model must keep at least two classes")
    groups = _Regrouping(renamed.names, renamed.codes.values, model.counts)
    if isinstance(encoder := model.encoder, PartsEncoder) and len(groups.merged):
        parts = {name: _regrouped(part_of(model, name), groups) for name in encoder.parts}
        nearest = encoder.nearest and encoder.nearest.merged(groups.places)
        presumed = encoder.presumed[groups.sources]
        result = Terms(encoder.inputs, parts, nearest, presumed).summed(weights_of(encoder))
    else:
        result = _regrouped(model, groups)
    weights = stored_like(model.weights, np.asarray(result.weights))
    # Held-out rows judged other scores than a merged model's.
    acceptance = None if len(groups.merged) else model.acceptance
    return replace(result, weights=weights, acceptance=acceptance)


def _regrouped(model: Model, groups: _Regrouping) -> Model:
    places, sources, encoder = groups.places, groups.sources, model.encoder
    weights, bias = model.weights[sources], model.bias[sources]
    if len(groups.merged):
        weights[groups.merged], bias[groups.merged] = _pooled(model, groups)
    if isinstance(encoder, SparseEncoder):
        memory = None if encoder.memory is None else np.unique(renumbered(encoder.memory, places))
        encoder = replace(encoder, term=encoder.term and encoder.term.merged(places), memory=memory)
    else:
        encoder = encoder.for_classes(sources)
    if prototypes := model.prototypes:
        prototypes = replace(prototypes, classes=places[prototypes.classes])
        prototypes = prototypes.joined(None) if len(groups.merged) else prototypes
    return replace(
        model,
        classes=groups.classes,
        encoder=encoder,
        weights=weights,
        bias=bias,
        counts=np.bincount(places, model.counts).astype(np.float32),
        prototypes=prototypes,
        learned=None if model.learned is None else np.sort(renumbered(model.learned, places)),
    )


def _pooled(model: Model, groups: _Regrouping) -> tuple[Array, Array]:
    """The merged classes' weights and bias. What training added to a bias is averaged."""
    own, bias, recipe = model.weights[groups.members], model.bias[groups.members], model.enrolment
    rows, totals, weights = groups.rows, groups.totals, groups.mean(own)
    if recipe is None:
        return weights, groups.mean(bias - np.log(rows)) + np.log(totals)
    masses = (np.ones_like(rows), np.ones_like(totals)) if recipe.balanced else (rows, totals)
    if isinstance(recipe, SparseEnrolment):
        before, after = (bias_of(mass, recipe.prior) for mass in masses)
        weights = normalised(weights) * groups.mean(lengths_of(own))[:, None]
    else:
        rule = DenseEnrolment.of(recipe).rule.leading(own.shape[1])
        if not recipe.trained:
            weights = rule.weights(groups.mean(rule.means(own, rows)), totals)
        before, after = rule.bias(own, masses[0]), rule.bias(weights, masses[1])
    return weights, groups.mean(bias - before) + after


def _read_pairs(mapping: Any) -> tuple[Array, Array]:
    def column(name: str) -> Labels | None:
        options = ReadOptions(label=name, labels_as="written")
        if isinstance(mapping, str | PathLike):
            try:
                return read_labels(Path(mapping), options).labels
            except InputError as error:  # Options such as --label are of no help here.
                raise InputError(str(error).partition("; choose one with --")[0]) from error
        if is_table(mapping):
            if name not in getattr(mapping, "column_names", getattr(mapping, "columns", ())):
                raise InputError(f"the table of names has no column {name!r}")
            values = mapping[name]
        elif hasattr(mapping, "items"):
            values = [pair[name == "new"] for pair in mapping.items()]
        else:
            raise InputError("expected a path, a data frame, or a mapping from old name to new")
        with located(f"the {name} names"):
            return as_labels(values, options)

    def one_each(name: str) -> Array:
        labels = column(name)
        assert labels is not None
        for row in np.flatnonzero(labels.codes.lengths != 1)[:1]:
            raise InputError(f"the {name} names: row {row + 1}: there must be one name")
        names: Array = labels.names[labels.codes.values]
        return names

    return one_each("old"), one_each("new")
