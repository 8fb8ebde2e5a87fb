"""What a model says about a block of rows."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from manyclass_core.data.labels import UNKNOWN
from manyclass_core.data.ragged import Ragged
from manyclass_core.data.rows import Features
from manyclass_core.errors import InputError, RowError
from manyclass_core.model.classifier import Classifier
from manyclass_core.model.encoders.base import Encoded
from manyclass_core.model.familiarity import cues_of, evidence_of
from manyclass_core.model.shortlist import (
    BLOCK_ROWS,
    FEW_LOGITS,
    Shortlist,
    plain_shortlist,
    tiled_shortlist,
)
from manyclass_core.numerics.arrays import Array, blocks, lengths_of
from manyclass_core.numerics.logistic import log_sum_exp

_all_cores = threading.Lock()


@dataclass(frozen=True, eq=False)
class Ranking(Shortlist):
    model: Classifier
    lengths: Array  # of the encoded rows
    truth: Ragged  # each row's true class positions
    true_logits: Array  # one for each of `truth.values`; −inf for an UNKNOWN class

    @cached_property
    def labels(self) -> Array:
        labels: Array = self.model.classes[self.positions]
        return labels

    @cached_property
    def log_total(self) -> Array:
        total: Array = np.logaddexp(log_sum_exp(self.logits), self.rest)
        return total

    @cached_property
    def probabilities(self) -> Array:
        chances: Array = np.exp(np.minimum(self.logits - self.log_total[:, None], 0))
        return chances.astype(np.float32)

    @cached_property
    def true_log_probabilities(self) -> Array:
        logs: Array = np.minimum(self.true_logits - self.log_total[self.truth.owners], 0)
        return logs

    @cached_property
    def familiarity(self) -> Array:
        """From 0 to 1. A model that saw no validation rows gives its top probability instead."""
        if self.model.familiarity is None:
            return self.probabilities[:, 0].astype(np.float64)
        return self.model.familiarity.of(cues_of(self, self.lengths, self._norms, self.model.bias))

    @cached_property
    def rejected(self) -> Array:
        return self.familiarity < (self.model.reject or 0)

    @cached_property
    def evidence(self) -> Array:
        return evidence_of(self, self.truth, self.lengths, self._norms, self.model.bias)

    def _norms(self, classes: Array) -> Array:
        return lengths_of(self.model.weights[classes])


def rank(model: Classifier, features: Features, k: int, truth: Ragged | None) -> Ranking:
    if k < 1:
        raise InputError(f"the number of classes to return must be at least 1, not {k}")
    rows, k = len(features), min(k, len(model.weights))
    if truth is None:
        truth = Ragged(np.empty(0, np.int32), np.zeros(rows + 1, np.int64))
    few = rows * len(model.weights) <= FEW_LOGITS

    def rank_block(block: slice) -> tuple[Array, ...]:
        with np.errstate(over="ignore", invalid="ignore"):
            encoded = model.encoder.encode(features[block])
            lengths = np.linalg.norm(encoded.vectors, axis=1).astype(np.float64)
        for row in block.start + np.flatnonzero(~np.isfinite(lengths)):
            raise RowError(int(row), "its features are too far from the training rows' to score")
        found = (plain_shortlist if few else tiled_shortlist)(encoded, model.weights, model.bias, k)
        true_logits = _logits_of(truth[block], encoded, model)
        return found.positions, found.logits, found.rest, lengths, true_logits

    if few:
        parts = [rank_block(block) for block in blocks(max(rows, 1), 8 * BLOCK_ROWS)]
    else:
        parts = _on_all_cores(rank_block, rows)
    positions, logits, rest, lengths, true_logits = map(np.concatenate, zip(*parts, strict=True))
    return Ranking(positions, logits, rest, model, lengths, truth, true_logits)


def _logits_of(truth: Ragged, encoded: Encoded, model: Classifier) -> Array:
    rows, classes = truth.owners, truth.values
    logits = np.vecdot(encoded.vectors[rows], model.weights[classes]) + model.bias[classes]
    if encoded.extra_logits is not None and len(rows):
        logits += encoded.extra_logits.at(truth).sum(axis=1)
    return np.where(classes == UNKNOWN, -np.inf, logits)


def _on_all_cores[T](job: Callable[[slice], T], rows: int) -> list[T]:
    """Run blocks of rows on as many threads as BLAS has, each with a single-threaded BLAS.

    Left to its own threads, BLAS would idle them all while one core sifts its product.
    """
    threads = min((library.num_threads for library in _blas().lib_controllers), default=1)
    count = threads * math.ceil(rows / (threads * BLOCK_ROWS))
    parts = list(blocks(rows, max(math.ceil(rows / count), 32)))
    # The limit below holds for the whole process. A second caller keeps to its own thread.
    if threads == 1 or len(parts) == 1 or not _all_cores.acquire(blocking=False):
        return [job(part) for part in parts]
    try:
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            return list(pool.map(job, parts))
    finally:
        _all_cores.release()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
