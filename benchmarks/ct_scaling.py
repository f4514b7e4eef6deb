"""Fan-beam CT against the number of ranks: python benchmarks/ct_scaling.py [SIZE] [--ranks 1 2].

Four discs on SIZE² pixels, SIZE/2 views, 1.5 SIZE detectors and 1 % noise. The stages are the
tracing, and a MAP estimate under x ≥ 0 and a white prior. The mesh and the data are not timed.
"""

import argparse

import numpy as np
from harness import Report, measure, table

DISCS = (1, 0, 0, 0.9), (-1, -0.3, 0.2, 0.25), (0.7, 0.3, -0.3, 0.2), (0.3, 0.2, 0.5, 0.1)
"""What each adds, its centre and its radius."""


def job(n):
    from dolfinx import fem, mesh
    from mpi4py import MPI

    from feinv import Problem, Radon, Scan, WhiteField, fan_beam, map_estimate

    comm, angles = MPI.COMM_WORLD, np.linspace(0, 2 * np.pi, n // 2, endpoint=False)
    rays = fan_beam(angles, 3 * n // 2, 4 / n, 4, 4)
    offsets = Scan(np.zeros(rays[0].shape[:2]), angles, *rays).offsets
    clean = sum(2 * a * np.sqrt(np.maximum(r**2 - offsets(c) ** 2, 0)) for a, *c, r in DISCS)
    noise = 0.01 * clean.max()
    data = np.random.default_rng(0).normal(clean, noise)
    square = mesh.create_rectangle(comm, [(-1, -1), (1, 1)], (n, n), mesh.CellType.quadrilateral)
    V, report = fem.functionspace(square, ("DG", 0)), Report()
    comm.Barrier()
    with report.stage("trace"):
        radon = Radon(V, *rays)
    with report.stage("estimate"):
        problem = Problem(radon, data, noise, WhiteField(V, std=0.4 / n))
        best = map_estimate(problem, bounds=(0, None), tolerance=0.01)
    report.update(cost=f"{best.cost:.1f}")
    report.emit(comm)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=int, nargs="?", default=512)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--job", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        job(args.size)
    else:
        options = {"warm_up": ["--job", 32], "repeats": 2}
        reports = [
            measure("ct_scaling.py", "--job", args.size, ranks=ranks, **options)
            for ranks in args.ranks
        ]
        table(
            ["Ranks", *reports[0]["seconds"], "total (s)", "Speed-up", "Cost", "MB over all ranks"],
            [
                [
                    ranks,
                    *r["seconds"].values(),
                    r["total"],
                    reports[0]["total"] / r["total"],
                    r["cost"],
                    r["peak_mb"],
                ]
                for ranks, r in zip(args.ranks, reports, strict=True)
            ],
        )
