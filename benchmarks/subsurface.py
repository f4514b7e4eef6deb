"""Subsurface flow beside hIPPYlib: MAP, Laplace approximation, exact std and 100 samples.

./run python benchmarks/subsurface.py [CELLS ...]
"""

import argparse

from harness import measure, table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cells", type=int, nargs="*", default=[32, 64, 128])

rows = []
for cells in parser.parse_args().cells:
    peer = measure("peers/hippylib_subsurface.py", cells, peer="hippylib", warm_up=[8])
    ours = measure("subsurface_job.py", cells, warm_up=[8], repeats=2)
    for name, report in ("hIPPYlib", peer), ("feinv", ours):
        times = [*report["seconds"].values(), report["total"], report["process"]]
        results = report["peak_mb"], f"{report['cost']:.7f}", peer["total"] / report["total"]
        rows.append([f"{cells}²", name, *times, *results])
    difference = abs(ours["variance_sum"] / peer["variance_sum"] - 1)
    print(f"{cells}²: the summed variance differs by {difference:.1e}")
stages = [*ours["seconds"], "total (s)", "with imports"]
table(["Cells", "Tool", *stages, "MB", "cost", "speed-up"], rows)
