"""Backward heat, mean and standard deviation, against size and ranks.

./run python benchmarks/heat_scaling.py 315 999                        1e5 and 1e6 unknowns in 2D
./run python benchmarks/heat_scaling.py 499 --ranks 1 2 --repeats 3    250,000 unknowns
./run python benchmarks/heat_scaling.py 45 99 --dimension 3 --ranks 2
"""

import argparse
import itertools

from harness import measure, table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cells", type=int, nargs="+")
parser.add_argument("--ranks", type=int, nargs="+", default=[1])
parser.add_argument("--dimension", type=int, choices=[2, 3], default=2)
parser.add_argument("--repeats", type=int, default=1, help="the fastest run counts")
arguments = parser.parse_args()

rows = []
for cells, ranks in itertools.product(arguments.cells, arguments.ranks):
    case, small = ([size, "grid", "uniform", arguments.dimension, 0] for size in (cells, 8))
    report = measure("heat_job.py", *case, ranks=ranks, warm_up=small, repeats=arguments.repeats)
    seconds = [report["seconds"][stage] for stage in ("set-up", "mean", "std")]
    rows.append([report["unknowns"], ranks, *seconds, report["total"], report["peak_mb"]])
table(["Unknowns", "Ranks", "set-up", "mean", "std", "total (s)", "MB over all ranks"], rows)
