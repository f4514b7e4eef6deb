"""Backward heat with 0 ≤ x ≤ 0.8, by one method: CELLS METHOD [TARGET SECONDS].

METHOD is feinv, lbfgsb, or a type of TAO. The others get feinv's forward model and precision,
keep their default methods, and run until their cost is below TARGET or for at most SECONDS.
"""

import contextlib
import sys
import time

import heat_problem as problem
import numpy as np
from dolfinx import fem, mesh
from harness import Report
from mpi4py import MPI
from petsc4py import PETSc
from scipy import optimize

import feinv
from feinv.core.petsc import Shell

LOWER, UPPER = 0.0, 0.8

cells, method = int(sys.argv[1]), sys.argv[2]
target, patience = map(float, sys.argv[3:] or (0, 0))
V = fem.functionspace(mesh.create_unit_square(MPI.COMM_SELF, cells, cells), ("Lagrange", 1))
heat = feinv.Heat(V, problem.TIME, steps=problem.STEPS)
forward = feinv.PointValues(V, problem.sensors("grid")) @ heat
prior = feinv.EllipticField(V, problem.GAMMA, problem.DELTA)
data = problem.noisy(forward(problem.truth))
report = Report(cost=np.inf, products=0)


class Finished(Exception):
    pass


def counted(block):
    report["products"] += 1
    if time.perf_counter() > deadline:
        raise Finished
    return forward.apply(block) / problem.NOISE


def cost_and_gradient(x):
    residual, slope = (
        counted(x[:, None]) - data[:, None] / problem.NOISE,
        prior.precision(x[:, None]),
    )
    cost = (np.sum(residual**2) + x @ slope[:, 0]) / 2
    report["cost"] = min(report["cost"], cost)
    if cost <= target:
        raise Finished
    return cost, (forward.apply_transpose(residual) / problem.NOISE + slope)[:, 0]


def with_lbfgsb():
    options = {"maxiter": 10**7, "maxfun": 10**7, "ftol": 0, "gtol": 0}
    start, bounds = np.zeros(forward.domain.size), optimize.Bounds(LOWER, UPPER)
    optimize.minimize(
        cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )


def with_tao():
    def evaluate(_, x, gradient):
        cost, gradient.array[:] = cost_and_gradient(x.array_r.copy())
        return cost

    hessian = Shell(
        lambda x: forward.apply_transpose(counted(x)) / problem.NOISE + prior.precision(x)
    ).matrix(forward.domain)
    x, lower, upper = (hessian.createVecRight() for _ in range(3))
    lower.set(LOWER), upper.set(UPPER)
    tao = PETSc.TAO().create(MPI.COMM_SELF)
    tao.setType(method)
    tao.setObjectiveGradient(evaluate, None)
    tao.setHessian(lambda *_: None, hessian)
    tao.setVariableBounds(lower, upper)
    tao.setMaximumIterations(10**7)
    tao.setTolerances(0, 0, 0)
    tao.setFromOptions()
    try:
        tao.solve(x)
    except PETSc.Error as error:
        while isinstance(error, PETSc.Error) and error.__cause__:
            error = error.__cause__
        raise error from None


with report.stage("solve"):
    deadline = time.perf_counter() + patience
    if method == "feinv":
        best = feinv.map_estimate(
            feinv.Problem(forward, data, problem.NOISE, prior), (LOWER, UPPER)
        )
        active = np.mean(best.on_bound.x.array != 0)
        report.update(cost=best.cost, iterations=best.iterations, active=active)
    else:
        with contextlib.suppress(Finished):
            with_lbfgsb() if method == "lbfgsb" else with_tao()
report.emit()
