"""From the published method to the default one on tokens, one change at a time.

    python -m benchmarks.ablation table [ROW ...]    accuracy, time and bytes
    python -m benchmarks.ablation tune [ROW ...]     finds the step sizes and the λ written below
    python -m benchmarks.ablation passes             a full-softmax pass at several widths

Runs play in this process, on four shards. Time is CPU seconds with one BLAS thread, validation
included and loading left out. Tuning sees validation rows alone.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache, partial

from threadpoolctl import threadpool_limits

from benchmarks.metered import END, Result, run, scores, tokens, tuned
from manyclass_core.data.rows import Rows
from manyclass_core.recipes.paper.plan import RECOVERED
from manyclass_core.settings import Settings

SHARDS = 4
# 287 steps on each shard: two passes over the rows.
PAPER = Settings("paper", stages=4, decay=0.3, stage_steps=43, batch=256, keep="projected")


@dataclass(frozen=True)
class Row:
    name: str
    settings: Settings
    until: str = END  # the milestone that is reported
    knob: str | None = "step_size"


def rows() -> list[Row]:
    paper = replace(PAPER, step_size=1)
    ladder = [
        Row("Unprojected full softmax", replace(paper, projected_width=768)),
        Row("Paper, projected", paper),
    ]
    paper = replace(paper, class_sampling=True)
    recovering = replace(paper, keep="recovered", step_size=0.25, penalty=0.16)
    ladder += [
        Row("+ class sampling", paper),
        Row("(the same, recovered)", recovering, RECOVERED, "penalty"),
    ]
    for name, step_size, change in (
        ("+ fitted projection", 4, {"projection": "fitted"}),
        ("+ agreement merge", 4, {"merge": "agreement"}),
        ("+ last iterate", 1, {"averaged_iterate": False}),
        ("+ no proximal term", 1, {"proximal": False}),
        ("+ Adagrad", 0.02, {"step_rule": "adagrad"}),
        ("+ m = 256", 0.01, {"projected_width": 256}),
    ):
        paper = replace(paper, step_size=step_size, **change)
        ladder.append(Row(name, paper))
    default = Settings(step_size=0.04)
    return [
        *ladder,
        Row("+ validated stages", replace(default, closed_form=False), "projected stages"),
        Row("+ closed-form start", default, "projected stages"),
        Row("+ damped recovery and finish", replace(default, step_size=0.02)),
        Row("Default, untuned", Settings(), knob=None),
    ]


def warm_up(train: Rows) -> None:
    """Load the kernels, so that no row pays for that."""
    for method in ("paper", "auto"):
        run(train[:300], SHARDS, Settings(method, projected_width=16))


def table(train: Rows, test: Rows, chosen: dict[int, Row]) -> None:
    play = cache(partial(run, train, SHARDS))
    print("| | Change | Step size | Top-1 % | Log-loss | Seconds | MB |")
    print("| --- | --- |" + " ---: |" * 5)
    for number, row in chosen.items():
        result = play(row.settings)[row.until]
        top1, loss = scores(result.model, test)
        print(
            f"| {number} | {row.name} | {row.settings.step_size or ''} | {top1:.1f} | {loss:.2f} "
            f"| {result.seconds:.1f} | {result.bytes.total() / 1e6:,.0f} |",
            flush=True,
        )


def tune(train: Rows, chosen: dict[int, Row]) -> None:
    """A full softmax is tuned through its sampled estimate, at a fraction of the cost."""

    @cache
    def losses(settings: Settings) -> dict[str, float]:
        return {name: own.valid_loss for name, own in run(train, SHARDS, settings).items()}

    @cache
    def loss(row: Row, value: float) -> float:
        found = losses(replace(row.settings, class_sampling=True, **{row.knob: value}))[row.until]
        print(f"  {row.knob} {value:g}: validation loss {found:.3f}", flush=True)
        return found

    for number, row in chosen.items():
        if row.knob:
            best = tuned(getattr(row.settings, row.knob), partial(loss, row))
            print(f"{number} {row.name}: {row.knob} {best:g}")


def passes(train: Rows) -> None:
    """From eight steps on each shard, which are a twentieth of a pass."""

    def briefly(width: int) -> Result:
        brief = replace(PAPER, projected_width=width, stages=1, stage_steps=8, local_steps=8)
        return run(train, SHARDS, brief)[END]

    seconds = {width: briefly(width).seconds_a_pass for width in (768, 128, 64, 32)}
    print("| m | Seconds a pass | Speed-up |\n" + "| ---: " * 3 + "|")
    for width, own in seconds.items():
        print(f"| {width} | {own:.1f} | {seconds[768] / own:.1f}× |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("table", "tune", "passes"))
    parser.add_argument("rows", nargs="*", type=int, help="by number; all by default")
    arguments, every = parser.parse_args(), rows()
    chosen = {number: every[number] for number in arguments.rows or range(len(every))}
    train, test = tokens()
    warm_up(train)
    if arguments.job == "table":
        table(train, test, chosen)
    elif arguments.job == "tune":
        tune(train, chosen)
    else:
        passes(train)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
