"""Bounded backward heat: `map_estimate` beside TAO and L-BFGS-B on the same operators.

./run python benchmarks/bounded.py [CELLS ...] [--patience 12] [--others blmvm bnls lbfgsb]

bnls is TAO's Newton method under bounds and blmvm its quasi-Newton method, each with its default
settings; TAO's default type, lmvm, ignores bounds. The others stop once their cost is within 1e-6
of feinv's, relatively, or after --patience times feinv's time. Their own stopping tests are off,
since those end short of that cost.
"""

import argparse
import sys

from harness import measure, table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cells", type=int, nargs="*", default=[128, 256])
parser.add_argument("--patience", type=float, default=12)
parser.add_argument("--others", nargs="*", default=["blmvm", "bnls", "lbfgsb"])
arguments = parser.parse_args()

rows = []
for cells in arguments.cells:
    ours = measure("bounded_job.py", cells, "feinv", warm_up=None if rows else [32, "feinv"])
    print(cells, "feinv", ours, file=sys.stderr)
    rows.append([f"{cells}²", "feinv", ours["total"], f"{ours['iterations']} steps", "", ""])
    target, seconds = ours["cost"] * (1 + 1e-6), arguments.patience * ours["total"]
    for method in arguments.others:
        other = measure("bounded_job.py", cells, method, target, seconds)
        print(cells, method, other, file=sys.stderr)
        ratio = f"{'' if other['cost'] <= target else '> '}{other['total'] / ours['total']:.1f}"
        work, excess = f"{other['products']} products", other["cost"] / ours["cost"] - 1
        rows.append([f"{cells}²", method, other["total"], work, excess, ratio])
table(["Cells", "Method", "seconds", "work", "excess cost", "feinv's speed-up"], rows)
