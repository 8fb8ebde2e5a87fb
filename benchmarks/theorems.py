"""Small problems whose optimum and constants are known, and what `--method paper` does on them.

The tests assert these measurements and `benchmarks.method_figures` draws them. The objective is
written out here in float64, and shares no code with the product.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from manyclass_core.data.labels import Labels
from manyclass_core.data.rows import Rows
from manyclass_core.engine.in_process import run_in_process
from manyclass_core.engine.plan import State
from manyclass_core.engine.work import Shard
from manyclass_core.model.model import Model
from manyclass_core.numerics.arrays import Array
from manyclass_core.recipes.dense.basis import gaussian_projection
from manyclass_core.settings import Settings


@dataclass(frozen=True, eq=False)
class Reached:
    """A stage's model, or the recovered one, and what it took to get there."""

    model: Model
    steps: int  # of each shard
    averagings: int

    @property
    def weights(self) -> Array:
        """On the problem's own features. For a projected model this is RŴ/√m."""
        return self.model.to_linear()[0]


@dataclass(frozen=True, eq=False)
class Problem:
    """mean cross-entropy + (λ/2)‖W‖² with no bias. It is λ-strongly convex, so μ = λ."""

    features: Array  # float32
    labels: Array
    penalty: float

    @cached_property
    def smoothness(self) -> float:
        """L. The Hessian of a softmax's loss in its logits is at most 1/2."""
        largest = np.linalg.norm(self.features.astype(float), 2) ** 2 / len(self.labels)
        return float(largest / 2 + self.penalty)

    def objective(self, weights: Array, pull: float = 0) -> tuple[float, Array]:
        """The value and gradient. `pull` adds the first stage's proximal term, with 1/γ."""
        ridge, own = self.penalty + pull, (np.arange(len(self.labels)), self.labels)
        logs = log_softmax(self.features @ weights.astype(float).T, axis=1)
        duals = np.exp(logs)
        duals[own] -= 1
        value = -logs[own].mean() + ridge / 2 * np.sum(weights.astype(float) ** 2)
        return float(value), duals.T @ self.features / len(duals) + ridge * weights

    def optimum(self, pull: float = 0) -> Array:
        shape = self.labels.max() + 1, self.features.shape[1]

        def flat(weights: Array) -> tuple[float, Array]:
            value, gradient = self.objective(weights.reshape(shape), pull)
            return value, gradient.ravel()

        options = {"gtol": 1e-10, "ftol": 0}
        start = np.zeros(math.prod(shape))
        found: Array = minimize(flat, start, jac=True, method="L-BFGS-B", options=options).x
        return found.reshape(shape)

    def run(self, shards: int = 1, by_class: bool = False, **settings: Any) -> list[Reached]:
        """Train on every row. Shards get random rows, or else classes of their own."""
        rows = Rows(self.features, Labels.one_each(self.labels))
        order = np.argsort(self.labels, kind="stable") if by_class else np.arange(len(rows))
        parts = [
            # With validation rows given, none is held out.
            Shard(index, rows[own], rows[:2] if index == 0 else None)
            for index, own in enumerate(np.array_split(order, shards))
        ]
        reached: list[Reached] = []
        averagings, steps, played = 0, 0, ""

        def watch(run: State) -> None:
            nonlocal averagings, steps, played
            averagings, steps = averagings + (run.progress.steps > steps), run.progress.steps
            if played in ("paper.end_stage", "paper.recover"):
                model = run.next.state.model() if run.next else run.best
                reached.append(Reached(model, steps, averagings))
            played = run.next.transition if run.next else ""

        usual = {"method": "paper", "penalty": self.penalty, "raw": True, "keep": "projected"}
        run_in_process(State(Settings(**usual | settings), shards), parts, watch)
        return reached

    def run_theorem(self, shards: int, **settings: Any) -> list[Reached]:
        """On the theorem's schedule, with one row a step."""
        return self.run(
            shards, smoothness=self.smoothness, pl_constant=self.penalty, batch=1, **settings
        )


def clusters(rows: int, width: int, classes: int, penalty: float) -> Problem:
    """Overlapping Gaussian classes. The rows' largest second moment is 1, so L = 1/2 + λ."""
    random = np.random.default_rng(0)
    labels = random.permutation(rows) % classes
    features = random.normal(0, 0.7, (classes, width))[labels] + random.normal(size=(rows, width))
    features *= math.sqrt(rows) / np.linalg.norm(features, 2)
    return Problem(features.astype(np.float32), labels, penalty)


RANK = 3


def low_rank() -> tuple[Problem, Array]:
    """Rows of rank 3 in 640 columns, and U, an orthonormal basis of their span."""
    small = clusters(rows=100, width=RANK, classes=4, penalty=0.01)
    span = np.linalg.qr(np.random.default_rng(1).normal(size=(640, RANK))).Q
    return Problem((small.features @ span.T).astype(np.float32), small.labels, small.penalty), span


def distortion(span: Array, projection: Array) -> float:
    """ε = ‖I − AAᵀ/m‖₂, given R/√m."""
    image = span.T @ projection
    return float(np.linalg.norm(np.eye(len(image)) - image @ image.T, 2))


def recovery_errors(widths: list[int], seeds: int) -> Array:
    """Theorem 1. ε, then the relative errors of W̃ and of RŴ/√m; each is widths × seeds."""
    problem, span = low_rank()
    optimum, found = problem.optimum(), np.empty((3, len(widths), seeds))
    # The theorem is about the exact Ŵ, which plain full-batch descent reaches soonest.
    descent = {"batch": len(problem.labels), "step_size": 4.0, "stages": 1, "stage_steps": 200}
    descent |= {"proximal": False, "averaged_iterate": False, "keep": "recovered"}
    for (place, seed), _ in np.ndenumerate(found[0]):
        projected, recovered = problem.run(projected_width=widths[place], seed=seed, **descent)
        errors = [np.linalg.norm(own.weights - optimum) for own in (recovered, projected)]
        found[0, place, seed] = distortion(span, projected.model.encoder.to_arrays()["basis"])
        found[1:, place, seed] = errors / np.linalg.norm(optimum)
    return found


def lemma_2_width(distortion: float, risk: float) -> int:
    return math.ceil(4 * (RANK + 1) * math.log(2 * RANK / risk) / distortion**2)


def share_distorted(projected_width: int, limit: float, seeds: int) -> float:
    """How often ε passes the limit. A is standard Gaussian whatever U is, so d may be small."""
    span = np.linalg.qr(np.random.default_rng(1).normal(size=(8, RANK))).Q
    projections = (gaussian_projection(seed, len(span), projected_width) for seed in range(seeds))
    return float(np.mean([distortion(span, projection) > limit for projection in projections]))


def stage_gap_and_bound(
    shards: int, step_size: float, local_steps: int, seeds: int
) -> tuple[float, float, float]:
    """Lemma 1, for a first stage at this η: its mean gap, the bound, and the gap at its start."""
    problem = clusters(rows=512, width=4, classes=4, penalty=0.05)
    features = problem.features / np.linalg.norm(problem.features, axis=1, keepdims=True)
    problem = Problem(features, problem.labels, problem.penalty)
    # On unit rows one loss's gradient is at most √2 long. Starting from 0, the ridge terms'
    # gradient can then never be longer either.
    noise, longest, smoothness = 2, 2 * math.sqrt(2), problem.smoothness
    optimum = problem.optimum(pull := 2 * smoothness)
    settings = {"step_size": step_size / shards, "fixed_local_steps": local_steps, "stages": 1}
    ends = [
        problem.run_theorem(shards, by_class=True, seed=seed, **settings)[0]
        for seed in range(seeds)
    ]
    bound = np.sum(optimum**2) / (2 * step_size * ends[0].steps) + step_size * noise / shards
    bound += 2 * smoothness * (step_size * local_steps * longest) ** 2 * (local_steps > 1)
    models = optimum, 0 * optimum, *(end.weights for end in ends)
    least, first, *values = (problem.objective(weights, pull)[0] for weights in models)
    return float(np.mean(values) - least), float(bound), first - least


def noisy() -> Problem:
    """For Theorem 2: L = 1 and μ = 1/2, so that c₁ = 1/11."""
    return clusters(rows=2048, width=16, classes=16, penalty=0.5)


def gaps_by_stage(shards: int, stages: int, seeds: int, **settings: Any) -> Array:
    """Theorem 2. Each stage's mean gap, steps on a shard so far, and averagings so far."""
    problem = noisy()
    least = problem.objective(problem.optimum())[0]
    runs = [
        problem.run_theorem(shards, stages=stages, seed=seed, **settings) for seed in range(seeds)
    ]
    gaps = np.mean([[problem.objective(end.weights)[0] - least for end in run] for run in runs], 0)
    return np.array([gaps, [end.steps for end in runs[0]], [end.averagings for end in runs[0]]])


def cost_of_gap(gap: float, gaps: Array, costs: Array) -> float:
    """The cost at which the gap is first this small, interpolated between two stages."""
    if gaps[0] <= gap or gaps.min() > gap:
        raise ValueError(f"the gap went from {gaps[0]:.3g} to {gaps.min():.3g}, not past {gap}")
    pair = np.argmax(gaps <= gap) - np.arange(2)
    return float(np.exp(np.interp(np.log(gap), np.log(gaps[pair]), np.log(costs[pair]))))


def slope(x: Any, y: Any) -> float:
    """Of the least-squares line on logarithmic axes."""
    return float(np.polyfit(np.log(x), np.log(y), 1)[0])
