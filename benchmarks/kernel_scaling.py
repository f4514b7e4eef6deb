"""Compressed kernels against size and ranks. The error is that of K x against a closed form.

./run python benchmarks/kernel_scaling.py fredholm 100000 1000000         exp(−|t − s|) in 1D
./run python benchmarks/kernel_scaling.py volterra 100000 1000000         (t − s)^−½
./run python benchmarks/kernel_scaling.py fredholm 1000000 --until std    a full posterior
./run python benchmarks/kernel_scaling.py disc 25000 250000 --until mean  log r, unstructured mesh
./run python benchmarks/kernel_scaling.py disc 100000 --until mean --ranks 1 2
"""

import argparse
import itertools

from harness import measure, table

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("case", choices=["fredholm", "volterra", "disc"])
parser.add_argument("sizes", type=int, nargs="+", help="cells in 1D, unknowns in 2D")
parser.add_argument("--until", choices=["apply", "mean", "std"], default="apply")
parser.add_argument("--ranks", type=int, nargs="+", default=[1])
arguments = parser.parse_args()

rows, small = [], (arguments.case, 2500, arguments.until)
for size, ranks in itertools.product(arguments.sizes, arguments.ranks):
    case = arguments.case, size, arguments.until
    report = measure("kernel_job.py", *case, ranks=ranks, warm_up=None if rows else small)
    figures = [report[name] for name in ("total", "error", "matrix_mb", "peak_mb")]
    rows.append([size, ranks, *report["seconds"].values(), *figures])
figures = ["total (s)", "error", "MB of matrix", "MB over all ranks"]
table(["Size", "Ranks", *report["seconds"], *figures], rows)
