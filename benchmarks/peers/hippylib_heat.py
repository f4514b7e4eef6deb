"""Backward heat in hIPPYlib 3.2.0, tuned: CELLS LAYOUT MESH.

Only the final state is kept, every matrix is factorised once, the rank is the least that keeps all
eigenvalues above 0.05, and the eigenpairs precondition the solve for the mean.
"""

import sys

import dolfin as dl
import heat_problem as problem
import hippylib as hp
from harness import Report

RANK, OVERSAMPLING = 38, 5


class FinalState(hp.PDEProblem):
    """The constraint u − P m = 0, where P is the product of the implicit Euler steps."""

    def __init__(self, V):
        u, v = dl.TrialFunction(V), dl.TestFunction(V)
        boundary = dl.DirichletBC(V, dl.Constant(0), "on_boundary")
        diffusion = dl.Constant(problem.TIME / problem.STEPS) * dl.dot(dl.grad(u), dl.grad(v))
        step, _ = dl.assemble_system(
            (u * v + diffusion) * dl.dx, dl.Constant(0) * v * dl.dx, boundary
        )
        self.mass = dl.assemble(u * v * dl.dx)
        boundary.zero(self.mass)
        self.factor = hp.PETScLUSolver(V.mesh().mpi_comm(), "petsc")
        self.factor.set_operator(step)
        self.zero = dl.Function(V).vector()
        self.work = self.zero.copy()

    def generate_state(self):
        return self.zero.copy()

    generate_parameter = generate_state

    def solveIncremental(self, out, rhs, is_adj=False):
        out.zero()
        out.axpy(1.0, rhs)

    def solveAdj(self, out, x, rhs):
        self.solveIncremental(out, rhs)

    def solveFwd(self, out, x):
        self.solveIncremental(out, x[hp.PARAMETER])
        for _ in range(problem.STEPS):
            self.mass.mult(out, self.work)
            self.factor.solve(out, self.work)

    def evalGradientParameter(self, x, out):
        self.apply_ij(hp.PARAMETER, hp.ADJOINT, x[hp.ADJOINT], out)

    def setLinearizationPoint(self, x, gauss_newton_approx):
        pass

    def apply_ij(self, i, j, direction, out):
        out.zero()
        if (i, j) == (hp.ADJOINT, hp.PARAMETER):
            self.solveFwd(out, [None, direction, None])
        elif (i, j) == (hp.PARAMETER, hp.ADJOINT):
            out.axpy(1.0, direction)
            for _ in range(problem.STEPS):
                self.factor.solve(self.work, out)
                self.mass.transpmult(self.work, out)
        out *= -1.0


dl.set_log_active(False)
cells, layout, grading = int(sys.argv[1]), sys.argv[2], sys.argv[3]
report = Report()
with report.stage("set-up"):
    mesh = dl.UnitSquareMesh(cells, cells)
    if grading == "graded":
        mesh.coordinates()[:] = problem.warp(mesh.coordinates())
    V = dl.FunctionSpace(mesh, "P", 1)
    heat = FinalState(V)
    prior = hp.BiLaplacianPrior(
        V, problem.GAMMA, problem.DELTA, robin_bc=True, solver_type="lu", lu_method="petsc"
    )
    sensors = hp.assemblePointwiseObservation(V, problem.sensors(layout))
    truth, state = heat.generate_parameter(), heat.generate_state()
    truth[:] = problem.truth(V.tabulate_dof_coordinates().T)
    heat.solveFwd(state, [None, truth, None])
    data = sensors * state
    data[:] = problem.noisy(data[:])
    model = hp.Model(heat, prior, hp.DiscreteStateObservation(sensors, data, problem.NOISE**2))
with report.stage("mean"):
    x, gradient = model.generate_vector(), heat.generate_parameter()
    model.setPointForHessianEvaluations(x, gauss_newton_approx=True)
    probes = hp.MultiVector(gradient, RANK + OVERSAMPLING)
    hp.parRandom.normal(1.0, probes)
    hessian = hp.ReducedHessian(model, misfit_only=True)
    posterior = hp.GaussianLRPosterior(
        prior, *hp.doublePassG(hessian, prior.R, prior.Rsolver, probes, RANK)
    )
    model.solveAdj(x[hp.ADJOINT], x)  # the state of the zero parameter is zero
    model.evalGradientParameter(x, gradient)
    cg = hp.CGSolverSteihaug()
    cg.set_operator(hp.ReducedHessian(model))
    cg.set_preconditioner(posterior.Hlr)
    cg.parameters["rel_tolerance"], cg.parameters["print_level"] = 1e-8, -1
    cg.solve(x[hp.PARAMETER], -gradient)
    posterior.mean = x[hp.PARAMETER]
with report.stage("std"):
    variance = posterior.pointwise_variance(method="Exact")[0]
with report.stage("samples"):
    white, prior_draw, draw = dl.Vector(), gradient.copy(), gradient.copy()
    posterior.init_vector(white, "noise")
    for _ in range(problem.SAMPLES):
        hp.parRandom.normal(1.0, white)
        posterior.sample(white, prior_draw, draw)
report.update(mean_sum=posterior.mean.sum(), variance_sum=variance.sum())
report.emit()
