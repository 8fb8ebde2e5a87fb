"""python -m benchmarks.gauntlet [--seed N] [--draws N] [FAMILY ...]"""

import argparse
import sys
from collections import Counter

from benchmarks.gauntlet.families import FAMILIES, draw
from benchmarks.gauntlet.verdict import judge

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("families", nargs="*", choices=FAMILIES)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--draws", type=int, default=4)
arguments, verdicts = parser.parse_args(), []
for name in arguments.families or FAMILIES:
    for number in range(arguments.draws):
        verdicts.append(verdict := judge(rows := draw(name, arguments.seed, number)))
        classes = rows.y.shape[1] if rows.y.ndim == 2 else len(set(rows.y))
        shape = f"{rows.X.shape}, {classes} classes"
        print(f"{name} {shape}: {verdict.figures}", *map(str.upper, verdict.faults), flush=True)
failed = sum(bool(verdict.faults) for verdict in verdicts)
faults = Counter(fault for verdict in verdicts for fault in verdict.faults)
worst = 100 * max(verdict.behind for verdict in verdicts)
print(f"{failed} of {len(verdicts)} fail: {dict(faults)}; at worst {worst:.1f} points behind")
sys.exit(failed > 0)
