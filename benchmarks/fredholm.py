"""A Fredholm equation beside CUQIpy: set-up, mean and standard deviation.

./run python benchmarks/fredholm.py [UNKNOWNS ...] [--observations 200]
"""

import argparse

import numpy as np
from fredholm_problem import dense_errors
from harness import measure, table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("unknowns", type=int, nargs="*", default=[4000])
parser.add_argument("--observations", type=int, default=200)
arguments = parser.parse_args()

rows = []
for unknowns in arguments.unknowns:
    case = unknowns, arguments.observations
    peer = measure("peers/cuqipy_fredholm.py", *case, peer="others")
    ours = measure("fredholm_job.py", *case, warm_up=case, repeats=3)
    for name, report in ("CUQIpy", peer), ("feinv", ours):
        errors = dense_errors(np.array(report["mean"]), np.array(report["std"]), case[1])
        times = [*report["seconds"].values(), report["total"], report["process"]]
        speed_up = peer["total"] / report["total"]
        rows.append([unknowns, name, *times, report["peak_mb"], *errors.values(), speed_up])
figures = ["total (s)", "with imports", "MB", "error of mean", "error of std", "speed-up"]
table(["Unknowns", "Tool", *ours["seconds"], *figures], rows)
