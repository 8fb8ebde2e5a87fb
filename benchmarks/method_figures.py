"""Redraws the figures of docs/benchmarks/method.md, and prints the numbers that the page quotes.

    python -m benchmarks.method_figures [recovery] [stage] [schedule]

Needs matplotlib. Nothing is timed, so a busy machine gives the same figures.
"""

import sys
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from benchmarks import theorems
from benchmarks.theorems import slope

IMAGES = Path(__file__).parents[1] / "docs" / "images"
INTERVALS = {
    "the theorem's I_s": {},
    "I = 1": {"fixed_local_steps": 1},
    "I = 8": {"fixed_local_steps": 8},
}
GAP = 3e-3


def recovery() -> Figure:
    widths = [16, 32, 64, 128, 256, 512]
    distortions, recovered, mapped = theorems.recovery_errors(widths, seeds=40)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    covered, line = distortions <= 0.5, np.linspace(0, 0.5)
    left.plot(line, line / (1 - line), "k", label="the bound ε/(1−ε)")
    left.plot(distortions[covered], recovered[covered], ".", label="one seed and width")
    left.set(xlabel="measured ε", ylabel="‖W̃ − W*‖ / ‖W*‖", title="Under the bound")
    for name, errors in (("dual recovery", recovered), ("mapped back through R", mapped)):
        medians = np.median(errors, axis=1)
        right.loglog(widths, medians, "o-", label=f"{name}: slope {slope(widths, medians):.2f}")
        right.fill_between(widths, *np.quantile(errors, [0.1, 0.9], axis=1), alpha=0.2)
        print(f"{name}: median errors {medians.round(3)}, slope {slope(widths, medians):.2f}")
    right.set(xlabel="projected width m", ylabel="relative error", title="Falling like 1/√m")
    right.set_ylim(bottom=0.015)  # room for the legend
    right.set_xticks(widths, map(str, widths))
    right.set_xticks([], minor=True)
    shares = (recovered * (1 - distortions) / distortions)[covered]
    print(f"{covered.sum()} of {covered.size} runs have ε ≤ 1/2")
    print(f"error over bound: median {np.median(shares):.2f}, largest {shares.max():.3f}")
    width = theorems.lemma_2_width(distortion=0.5, risk=0.1)
    for own in (width, width // 2, width // 4, width // 8):
        print(f"Lemma 2: at m = {own}, ε > 1/2 in {theorems.share_distorted(own, 0.5, 5000):.2%}")
    return figure


def stage() -> None:
    print("| K | η | I | Gap at the start | Gap at the end | Bound |\n" + "| --- " * 6 + "|")
    for shards, step_size, local_steps in product((1, 4), (0.01, 0.1), (1, 8)):
        gap, bound, first = theorems.stage_gap_and_bound(shards, step_size, local_steps, seeds=10)
        print(f"| {shards} | {step_size} | {local_steps} | {first:.3f} | {gap:.4f} | {bound:.3f} |")


def schedule() -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    counts = [1, 2, 4, 8, 16]
    step_size = 1 / (3 * theorems.noisy().smoothness * max(counts))
    for name, interval in INTERVALS.items():
        runs = [
            theorems.gaps_by_stage(own, 20, 3, step_size=step_size, **interval) for own in counts
        ]
        steps, averagings = (
            np.array([theorems.cost_of_gap(GAP, run[0], run[cost]) for run in runs])
            for cost in (1, 2)
        )
        left.loglog(counts, steps, "o-", label=f"{name}: slope {slope(counts, steps):.2f}")
        print(f"{name}: steps {steps.round()}, slope {slope(counts, steps):.2f};", end=" ")
        print(f"averagings {averagings.round()}", flush=True)

        gaps, _, averagings = theorems.gaps_by_stage(4, 54, 3, by_class=True, **interval)
        late = slice(len(gaps) // 2, None)  # once noise, not the start, makes the gap
        fitted = slope(gaps[late], averagings[late])
        right.loglog(gaps, averagings, ".-", label=f"{name}: slope {fitted:.2f}")
        costs = [round(theorems.cost_of_gap(gap, gaps, averagings)) for gap in (1e-2, GAP, 1e-3)]
        print(f"  averagings to gaps of 0.01, 0.003 and 0.001: {costs}; slope {fitted:.2f}")
    left.set(xlabel="shards K", ylabel=f"steps on each shard to a gap of {GAP}")
    left.set_title("Speed-up (theory: slope −1)")
    left.set_xticks(counts, map(str, counts))
    left.set_xticks([], minor=True)
    right.set(xlabel="gap", ylabel="averagings", title="Communication (theory for I_s: slope −0.5)")
    right.invert_xaxis()
    return figure


def main() -> None:
    drawings = {draw.__name__: draw for draw in (recovery, stage, schedule)}
    for name in sys.argv[1:] or drawings:
        if (figure := drawings[name]()) is not None:
            for axes in figure.axes:
                axes.legend(frameon=False)
            figure.savefig(IMAGES / f"method-{name}.png", dpi=90)


if __name__ == "__main__":
    main()
