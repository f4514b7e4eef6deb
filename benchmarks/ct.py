"""Fan-beam CT beside ASTRA's CPU code: python benchmarks/ct.py [SIZE].

The Shepp-Logan phantom on SIZE² unit pixels, 120 views, 1.5 SIZE detectors and 1 % noise. Both
reconstruct under x ≥ 0 from the same data, which ASTRA makes. feinv's times include the mesh, the
tracing and the loading of compiled code.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Report, measure, table


def job(path):
    from dolfinx import fem, mesh
    from mpi4py import MPI

    from feinv import Problem, Radon, WhiteField, fan_beam, from_image, map_estimate

    given, report = dict(np.load(path)), Report()
    n = len(given["truth"])
    with report.stage("setup"):
        corners, kind = [(-n / 2, -n / 2), (n / 2, n / 2)], mesh.CellType.quadrilateral
        V = fem.functionspace(
            mesh.create_rectangle(MPI.COMM_WORLD, corners, (n, n), kind), ("DG", 0)
        )
        radon = Radon(V, *fan_beam(given["angles"], 3 * n // 2, 2.0, 2 * n, 2 * n))
    with report.stage("solve"):
        problem = Problem(radon, given["data"], given["noise"], WhiteField(V, std=0.2))
        best = map_estimate(problem, bounds=(0, None), tolerance=0.1)
    truth = from_image(V, given["truth"])
    with report.stage("ten pairs"):
        for _ in range(10):
            radon.adjoint(radon(truth))
    for name, ours, theirs in [
        ("error", best.value.x.array, truth.x.array),
        ("difference", radon(truth), given["clean"].ravel()),
    ]:
        report[name] = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    report.emit()


def compare(size=256):
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.npz"), Path(folder, "large.npz")
        theirs = measure("peers/astra_ct.py", large, size, peer="others", warm_up=[small, 32])
        ours = measure("ct.py", "--job", large, warm_up=["--job", small], repeats=3)
    stages = theirs["seconds"], ours["seconds"]
    times = {
        "Forward and back projection (ms)": [100 * s["ten pairs"] for s in stages],
        "Set-up and reconstruction (s)": [s["setup"] + s["solve"] for s in stages],
    }
    rows = [[name, a, b, a / b] for name, (a, b) in times.items()]
    rows.append(["Relative error", theirs["error"], ours["error"], ""])
    table(["", f"ASTRA {theirs['version']}", "feinv", "Ratio"], rows)
    print(f"feinv's set-up takes {stages[1]['setup']:.2f} s, and it peaks at {ours['peak_mb']} MB.")
    print(f"The two projections of the phantom differ by {ours['difference']:.1e}.")


if __name__ == "__main__":
    job(sys.argv[2]) if "--job" in sys.argv else compare(*map(int, sys.argv[1:]))
