"""Backward heat beside hIPPYlib: set-up, mean, exact standard deviation and 100 samples.

./run python benchmarks/heat.py [CELLS ...] [--layout random] [--mesh graded]
"""

import argparse

from harness import measure, table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cells", type=int, nargs="*", default=[128])
parser.add_argument("--layout", choices=["grid", "random"], default="grid")
parser.add_argument("--mesh", choices=["uniform", "graded"], default="uniform")
arguments = parser.parse_args()

rows = []
for cells in arguments.cells:
    case, small = ([size, arguments.layout, arguments.mesh] for size in (cells, 16))
    peer = measure("peers/hippylib_heat.py", *case, peer="hippylib", warm_up=small)
    ours = measure("heat_job.py", *case, warm_up=small, repeats=3)
    for name, report in ("hIPPYlib", peer), ("feinv", ours):
        times = [*report["seconds"].values(), report["total"], report["process"]]
        rows.append([f"{cells}²", name, *times, report["peak_mb"], peer["total"] / report["total"]])
    for figure in "mean_sum", "variance_sum":
        print(f"{cells}²: {figure} differs by {abs(ours[figure] / peer[figure] - 1):.1e}")
table(["Cells", "Tool", *ours["seconds"], "total (s)", "with imports", "MB", "speed-up"], rows)
