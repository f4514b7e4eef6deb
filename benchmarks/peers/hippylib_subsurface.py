"""Subsurface flow in hIPPYlib 3.2.0, tuned: CELLS.

Every system is solved by LU, where hIPPYlib's default for the prior is slower, and the rank is
that of the Gauss-Newton Hessian.
"""

import sys

import dolfin as dl
import hippylib as hp
import subsurface_problem as problem
from harness import Report

RANK, OVERSAMPLING = len(problem.SENSORS), 10


def residual(u, m, v):
    dx = dl.dx(metadata={"quadrature_degree": 4})
    return dl.exp(m) * dl.dot(dl.grad(u), dl.grad(v)) * dx - dl.Constant(0) * v * dx


dl.set_log_active(False)
cells, report = int(sys.argv[1]), Report()
with report.stage("set-up"):
    mesh = dl.UnitSquareMesh(cells, cells)
    U, V = dl.FunctionSpace(mesh, "P", 2), dl.FunctionSpace(mesh, "P", 1)
    ends = "on_boundary && (near(x[1], 0) || near(x[1], 1))"
    values = dl.Expression("x[1]", degree=1), dl.Constant(0)
    bcs = [dl.DirichletBC(U, value, ends) for value in values]
    pde = hp.PDEVariationalProblem([U, V, U], residual, *bcs, is_fwd_linear=True)
    solvers = (hp.PETScLUSolver(mesh.mpi_comm(), "petsc") for _ in range(3))
    pde.solver, pde.solver_fwd_inc, pde.solver_adj_inc = solvers
    shape = problem.GAMMA, problem.DELTA, dl.Constant(problem.ANISOTROPY)
    prior = hp.BiLaplacianPrior(V, *shape, robin_bc=True, solver_type="lu", lu_method="petsc")
    truth, state = pde.generate_parameter(), pde.generate_state()
    truth[:] = problem.truth(V.tabulate_dof_coordinates().T)
    pde.solveFwd(state, [state, truth, None])
    sensors = hp.assemblePointwiseObservation(U, problem.SENSORS)
    data = sensors * state
    data[:] = problem.noisy(data[:])
    model = hp.Model(pde, prior, hp.DiscreteStateObservation(sensors, data, problem.NOISE**2))
with report.stage("MAP and low rank"):
    options = hp.ReducedSpaceNewtonCG_ParameterList()
    options["rel_tolerance"], options["abs_tolerance"] = 1e-6, 1e-12
    options["max_iter"], options["GN_iter"], options["print_level"] = 50, 5, -1
    newton = hp.ReducedSpaceNewtonCG(model, options)
    best = newton.solve([None, prior.mean.copy(), None])
    model.setPointForHessianEvaluations(best, gauss_newton_approx=True)
    probes = hp.MultiVector(truth, RANK + OVERSAMPLING)
    hp.parRandom.normal(1.0, probes)
    hessian = hp.ReducedHessian(model, misfit_only=True)
    pairs = hp.doublePassG(hessian, prior.R, prior.Rsolver, probes, RANK)
    post = hp.GaussianLRPosterior(prior, *pairs)
    post.mean = best[hp.PARAMETER]
with report.stage("std"):
    variance = post.pointwise_variance(method="Exact")[0]
with report.stage("samples"):
    white, before, after = dl.Vector(), truth.copy(), truth.copy()
    post.init_vector(white, "noise")
    for _ in range(problem.SAMPLES):
        hp.parRandom.normal(1.0, white)
        post.sample(white, before, after)
report.update(cost=newton.final_cost, variance_sum=variance.sum())
report.emit()
