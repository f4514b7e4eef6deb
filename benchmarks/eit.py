"""A Gauss-Newton step of absolute EIT, beside pyEIT.

Unit disc, 16 electrodes, adjacent pattern (208 readings), one conductivity for each triangle, two
inclusions, noise of 0.1 % of each reading. pyEIT has point electrodes and a linear potential.
feinv's time is all of `map_estimate`, line searches included, divided by its steps.

    python benchmarks/eit.py [small | large]
"""

import sys

import numpy as np
from harness import Report, measure, table

SIZES = {"small": (3000, 5, 0.052), "large": (12000, 1, 0.0253)}
"""The elements that pyEIT is asked for, its steps, and the tank's cell size for as many."""


def two_discs(x):
    inside = np.hypot(x[0] - 0.4, x[1] - 0.3) < 0.25, np.hypot(x[0] + 0.4, x[1] + 0.2) < 0.25
    return np.select(inside, [2.0, 0.5], 1.0)


def disturbed(clean):
    return clean * (1 + 1e-3 * np.random.default_rng(0).standard_normal(clean.size))


def job(cell_size, degree):
    from dolfinx import fem

    from feinv import EIT, MaternField, Pointwise, Problem, map_estimate, tank

    body = tank(16, cell_size=cell_size)
    V = fem.functionspace(body.mesh, ("DG", 0))
    report = Report()
    with report.stage("set-up"):
        eit = EIT(V, body, degree=degree)
        prior = MaternField(V, std=0.3, length=0.5)
    data = disturbed(eit(two_discs))
    problem = Problem(eit @ Pointwise(V, np.exp), data, 1e-3 * np.abs(data), prior)
    with report.stage("steps"):
        best = map_estimate(problem, tolerance=1e-4)
    truth = two_discs(V.tabulate_dof_coordinates().T)
    error = np.linalg.norm(np.exp(best.value.x.array) - truth) / np.linalg.norm(truth)
    report.update(elements=len(truth), steps=best.iterations, error=error)
    report.emit()


def compare(size):
    elements, steps, cell_size = SIZES[size]
    reports = {"pyEIT": measure("peers/pyeit_absolute.py", elements, steps, peer="others")}
    for degree in 1, 2:
        warm_up = ["job", 0.3, 1] if degree == 1 else None
        reports[f"feinv, degree {degree}"] = measure(
            "eit.py", "job", cell_size, degree, warm_up=warm_up, repeats=3
        )
    each = {name: r["seconds"]["steps"] / r["steps"] for name, r in reports.items()}
    return [
        [name, r["elements"], each[name], each["pyEIT"] / each[name], r["steps"], r["error"]]
        for name, r in reports.items()
    ]


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        job(float(sys.argv[2]), int(sys.argv[3]))
    else:
        rows = [row for size in sys.argv[1:] or SIZES for row in compare(size)]
        table(["", "Elements", "Seconds a step", "Times faster", "Steps", "Error"], rows)
