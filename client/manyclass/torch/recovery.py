"""Dual recovery of a head: each class takes a damped Newton step on a network's features.

The step follows G_j = Σ_i (y_ij − p_ij) u_i, over the coordinates u that the projection left out.
Those are known only once the features' covariance is. So the one pass sums the duals y − p over raw
features, and they are rotated and damped afterwards.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from manyclass.torch import exact, sampled
from manyclass.torch.sampling import Sampler
from manyclass_core.errors import InputError
from manyclass_core.numerics.arrays import blocks

Batch = tuple[Tensor, Tensor]

_BATCH = 512  # within one block of the sampled softmax
_VALID_ROWS = 4096
_HELD_EVERY = 8
_SHRINKAGE = 0.1  # of the mean variance that is left out
# A class's step is G / (_CAUTION × curvature + _RIDGE). Validation corrects their common scale.
_CAUTION = 5
_RIDGE = 120
_LENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


@torch.no_grad()
def recover(
    projection: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    counts: Tensor,
    draws: int,
    batches: Iterable[Batch],
    valid: Iterable[Batch] | None,
) -> nn.Linear:
    """From a head's tensors, and labelled rows on their device."""
    in_features = (weight if projection is None else projection).shape[1]
    linear: nn.Linear = nn.utils.skip_init(
        nn.Linear, in_features, len(weight), device=weight.device
    )
    if projection is None:
        linear.load_state_dict({"weight": weight, "bias": bias})
        return linear.to(weight.dtype)
    # The batches are drawn outside `in_float32`, so that a network may make them under autocast.
    in_float32 = torch.autocast(weight.device.type, enabled=False)
    duals = _Duals(projection, weight, bias, linear)
    held = _Thinned(every=_HELD_EVERY if valid is None else 1)
    for batch in _finite(() if valid is None else valid):
        held.sift(*batch)
    for batch in _finite(batches):
        rows, labels = held.sift(*batch) if valid is None else batch
        with in_float32:
            for block in blocks(len(rows), _BATCH):  # Rows that were let go may make it longer.
                duals.add(rows[block], labels[block], counts, draws)
    if not duals.rows or held.batch is None:
        raise InputError("recovery needs labelled rows to learn from and to validate on")
    with in_float32:
        duals.become_step()
        duals.take_step(*held.batch)
    return linear.to(weight.dtype)


def _finite(batches: Iterable[Batch]) -> Iterator[Batch]:
    for rows, labels in batches:
        if not rows.isfinite().all():
            raise InputError("the features to recover from hold NaN or infinity")
        for block in blocks(len(rows), _BATCH):
            yield rows[block].float(), labels[block]


class _Thinned:
    """A few thousand rows, spread over a stream of any length and order."""

    def __init__(self, every: int) -> None:
        self._share = 1 / every
        self._keys = torch.empty(0, device="cpu")
        self._random = torch.Generator().manual_seed(0)
        self.batch: Batch | None = None

    def sift(self, rows: Tensor, labels: Tensor) -> Batch:
        """The rows that it does not keep, with those that it had kept and now lets go."""
        keys = torch.cat([self._keys, torch.rand(len(rows), generator=self._random, device="cpu")])
        if self.batch is not None:
            rows, labels = torch.cat([self.batch[0], rows]), torch.cat([self.batch[1], labels])
        if (keys < self._share).sum() > _VALID_ROWS:
            self._share *= 0.75
        kept = keys < self._share
        self._keys, self.batch = keys[kept], (rows[kept], labels[kept]) if kept.any() else None
        return rows[~kept], labels[~kept]


class _Duals:
    """Works in the arrays of the layer that it makes: they hold G, then the step, then the sum."""

    def __init__(self, projection: Tensor, weight: Tensor, bias: Tensor, linear: nn.Linear) -> None:
        self._sampler = Sampler(len(weight), rivals=0, device=weight.device)
        self._projection, self._weight, self._bias = (
            projection.float(),
            weight.float(),
            bias.float(),
        )
        self._sums, self._totals = linear.weight.zero_(), linear.bias.zero_()
        self._curvature = torch.zeros_like(self._bias)
        self._origin: Tensor | None = None  # features are summed about it, to keep their digits
        # On the host, since not every accelerator has float64.
        self._moments = torch.zeros(
            (linear.in_features + 1,) * 2, dtype=torch.float64, device="cpu"
        )
        self.rows = 0

    def add(self, rows: Tensor, labels: Tensor, counts: Tensor, draws: int) -> None:
        self._sampler.prepare(len(rows), counts, draws)
        vectors = rows @ self._projection.T
        scores = sampled.score(vectors, labels, self._weight, self._bias, self._sampler, draws)
        # Denormal numbers would slow the product.
        classes, duals = scores.classes[0], nn.functional.hardshrink(-scores.duals[0], 1e-12)
        self._origin = rows.mean(0) if self._origin is None else self._origin
        rows = rows - self._origin
        self._sums.index_add_(0, classes, duals.T @ rows)
        self._totals.index_add_(0, classes, duals.sum(0))
        self._curvature.index_add_(0, classes, duals.abs_().sum(0) / 2)
        with_ones = nn.functional.pad(rows, (0, 1), value=1.0)
        self._moments += (with_ones.T @ with_ones).cpu()
        self.rows += len(rows)

    def become_step(self) -> None:
        assert self._origin is not None
        mean = self._moments[-1, :-1] / self.rows
        covariance = self._moments[:-1, :-1] / self.rows - mean.outer(mean)
        basis, variances = _left_out(covariance, self._projection.cpu().double())
        basis, mean = basis.float().to(self._sums), mean.float().to(self._sums)
        variances = variances.float().to(self._sums)
        for block in blocks(len(self._sums), 4096):
            slopes = self._sums[block].addr(self._totals[block], mean, alpha=-1) @ basis
            damping = _CAUTION * self._curvature[block].outer(variances) + _RIDGE
            self._sums[block] = slopes / damping @ basis.T
        self._totals.copy_(self._sums @ -(self._origin + mean))

    def take_step(self, rows: Tensor, labels: Tensor) -> None:
        """As long a step as clearly lowers these rows' loss, and costs them no accuracy."""
        vectors = rows @ self._projection.T
        losses, hits = exact.score(vectors, self._weight, self._bias, labels)
        self._sums.addmm_(self._weight, self._projection)
        self._totals.add_(self._bias)
        now, chosen = 1.0, 0.0
        for length in _LENGTHS:
            self._stretch(length / now)
            now = length
            new_losses, new_hits = exact.score(rows, self._sums, self._totals, labels)
            gains = losses - new_losses
            if not gains.sum() > gains.norm() or new_hits.sum() < hits.sum():
                break
            chosen, losses = length, new_losses
        self._stretch(chosen / now)

    def _stretch(self, factor: float) -> None:
        """Multiply the step that the layer holds on top of the projected head."""
        self._sums.addmm_(self._weight, self._projection, beta=factor, alpha=1 - factor)
        self._totals.mul_(factor).add_(self._bias, alpha=1 - factor)


def _left_out(covariance: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
    """A whitening basis of what the projection cannot predict, and its coordinates' variances."""
    spread = covariance.diagonal().clamp_min(0).sqrt()
    scale = torch.where(spread > 1e-6 * spread.max(), 1 / spread, 0).diag()
    shared = projection @ covariance
    regression = torch.linalg.pinv(shared @ projection.T, hermitian=True) @ shared
    residual = scale - projection.T @ regression @ scale
    variances, axes = torch.linalg.eigh(residual.T @ covariance @ residual)
    variances, axes = variances[len(projection) :].clamp_min(0), axes[:, len(projection) :]
    shrunk = variances + _SHRINKAGE * variances.mean() + 1e-4
    return residual @ axes / shrunk.sqrt(), variances / shrunk
