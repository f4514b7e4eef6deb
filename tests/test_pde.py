import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh
from petsc4py import PETSc
from support import DG0, assert_adjoint, cube, function, interval, nodal, square
from ufl import dx, exp, grad, inner

import feinv
from feinv.core import cholesky, pattern
from feinv.core.random import Random
from feinv.core.solver import PetscSolver

ZERO = [feinv.Dirichlet(0.0)]


def left(x):
    return np.isclose(x[0], 0)


def right(x):
    return np.isclose(x[0], 1)


def diffusion(u, m, v):
    return exp(m) * inner(grad(u), grad(v)) * dx - v * dx


def source(u, m, v):
    return inner(grad(u), grad(v)) * dx - m * v * dx


def convection(u, m, v):
    return diffusion(u, m, v) + 5 * u.dx(0) * v * dx


def assert_second_order(model, scale=0.3):
    point, direction = (scale * Random(name).normal(model.domain.keys, [0]) for name in "pd")
    value, derivative = model.linearise(point)
    moved = [model.apply(point + h * direction) - value for h in (1e-2, 1e-3)]
    slope = derivative.apply(direction)  # after the later solves, which must not disturb it
    coarse, fine = (
        np.linalg.norm(model.codomain.gather(moved[i] - h * slope))
        for i, h in enumerate((1e-2, 1e-3))
    )
    assert coarse / fine == pytest.approx(100, rel=0.05)
    assert_adjoint(derivative)


def assert_field(u, exact, tolerance=1e-10):
    x, values = nodal(u)
    assert values == pytest.approx(exact(x.T), abs=tolerance)


@pytest.mark.parametrize("residual", [diffusion, convection])
def test_a_coefficient_has_exact_derivatives(residual):
    V = square(5)
    assert_second_order(feinv.PDE(residual, V, V, [feinv.Dirichlet(lambda x: x[1], left)]))


def test_a_source_gives_a_linear_operator():
    V = interval(7, grading=2)
    model = feinv.PDE(source, V, V, ZERO)
    assert_field(model(2.0), lambda x: x[0] * (1 - x[0]))
    assert_field(model.adjoint(2.0), lambda x: x[0] * (1 - x[0]))


@pytest.mark.ranks(3)
def test_a_nonlinear_state_meets_kirchhoffs_solution():
    V = interval(6)
    model = feinv.PDE(
        lambda u, m, v: (1 + exp(m) * u) * inner(grad(u), grad(v)) * dx,
        V,
        V,
        [feinv.Dirichlet(0.0, left), feinv.Dirichlet(4.0, right)],
    )
    assert_field(model(0.0), lambda x: np.sqrt(1 + 24 * x[0]) - 1)
    assert_second_order(model)


def test_a_nonlinear_problem_without_a_solution_raises_and_recovers():
    V = interval(20)
    bratu = feinv.PDE(lambda u, m, v: source(u, m * exp(u), v), V, V, ZERO)
    with pytest.raises(feinv.ConvergenceError, match="Newton"):
        bratu(4.0)
    assert feinv.evaluate(bratu(1.0), [0.5]) == pytest.approx(0.140539, abs=1e-4)


@pytest.mark.ranks(3)
def test_unknown_dirichlet_data_and_the_order_of_conditions():
    V = square(4)
    bcs = [feinv.Dirichlet("unknown"), feinv.Dirichlet(lambda x: x[1], left)]
    model = feinv.PDE(diffusion, V, V, bcs)
    assert feinv.evaluate(model(3.0), [(0, 1), (0, 0), (1, 0.5)]) == pytest.approx([1, 0, 3])
    assert_second_order(model)


@pytest.mark.ranks(3)
def test_a_parameter_on_a_coarser_mesh():
    V, coarse = interval(12), interval(2, DG0)
    model = feinv.PDE(source, V, coarse, ZERO)
    assert feinv.evaluate(model(lambda x: 1.0 * (x[0] < 0.5)), [0.5]) == pytest.approx(1 / 16)
    assert_adjoint(model)


def test_a_few_numbers_as_the_unknown():
    V = interval(8)
    ends = [feinv.Dirichlet(0.0, left)]
    model = feinv.PDE(lambda u, m, v: source(u, m[0], v) - m[1] * v * ufl.ds, V, 2, ends)
    assert_field(model([2.0, 3.0]), lambda x: 5 * x[0] - x[0] ** 2)
    assert_adjoint(model)


def test_experiments_share_one_factorisation(monkeypatch):
    V, made = square(4), []
    original = pattern.DirectSolver
    monkeypatch.setattr(pattern, "DirectSolver", lambda *a: made.append(1) or original(*a))
    bcs = [[feinv.Dirichlet(level)] for level in (0.0, 1.0, 2.0)]
    model = feinv.PointValues(V, [(0.5, 0.5), (0, 0)]) @ feinv.PDE(diffusion, V, V, bcs)
    values, derivative = model.linearise(model.domain.zeros())
    derivative.apply(derivative.apply_transpose(values))
    assert len(made) == 1
    values = model(0.0).reshape(3, 2)
    assert values - values[0] == pytest.approx(np.array([[0, 0], [1, 1], [2, 2]]))
    assert_second_order(model)


@pytest.mark.ranks(3)
def test_a_vector_state_with_a_scalar_unknown():
    M = square(3)
    V = fem.functionspace(M.mesh, ("Lagrange", 1, (2,)))

    def elasticity(u, m, v):
        return exp(m) * inner(ufl.sym(grad(u)), grad(v)) * dx

    bcs = [feinv.Dirichlet((0, 0), left), feinv.Dirichlet(0.1, right, component=0)]
    model = feinv.PDE(elasticity, V, M, bcs)
    assert feinv.evaluate(model(1.0), [(0.5, 0.3)])[0] == pytest.approx([0.05, 0], abs=1e-12)
    assert_second_order(model)


@pytest.mark.ranks(3)
def test_a_mixed_saddle_point_problem():
    M = square(2)
    velocity = basix.ufl.element("Lagrange", "triangle", 2, shape=(2,))
    W = fem.functionspace(M.mesh, basix.ufl.mixed_element([velocity, M.ufl_element()]))

    def stokes(w, m, z):
        (u, p), (v, q) = ufl.split(w), ufl.split(z)
        return (m * inner(grad(u), grad(v)) - p * ufl.div(v) - q * ufl.div(u)) * dx

    inflow = feinv.Dirichlet(
        lambda x: [x[1] * (1 - x[1]), 0 * x[0]], lambda x: (x[0] < 0.9) | (x[1] % 1 == 0), 0
    )
    pressure = feinv.Component(W, 1)
    model = pressure @ feinv.PDE(stokes, W, M, [inflow])
    assert_field(model(3.0), lambda x: 6 * (1 - x[0]))
    assert_second_order(model @ feinv.Pointwise(M, np.exp))


@pytest.mark.parametrize("residual", [diffusion, convection])
@pytest.mark.parametrize("how", ["large", "options"])
def test_distributed_solvers_agree(residual, how, monkeypatch):
    V = square(5)
    expected = nodal(feinv.PDE(residual, V, V, ZERO)(lambda x: x[0]))[1]
    if how == "large":
        monkeypatch.setattr(cholesky, "MOST_ROWS", 0)
    else:
        PETSc.Options()["feinv_pde_pc_type"] = "jacobi"
    try:
        model = feinv.PDE(residual, V, V, ZERO)
        assert nodal(model(lambda x: x[0]))[1] == pytest.approx(expected)
        assert_second_order(model)
    finally:
        PETSc.Options().delValue("feinv_pde_pc_type")


@pytest.mark.ranks(3)
def test_multigrid_in_3d_agrees_with_the_factor(monkeypatch):
    V, results = cube(5), []
    for most in cholesky.MOST_ENTRIES, 0:
        monkeypatch.setattr(cholesky, "MOST_ENTRIES", most)
        made = []
        monkeypatch.setattr(
            pattern, "PetscSolver", lambda *a, made=made: made.append(a[2]) or PetscSolver(*a)
        )
        model = feinv.PDE(diffusion, V, V, ZERO)
        point, direction = Random("m").normal(model.domain.keys, range(2)).T[:, :, None]
        state, derivative = model.linearise(point)
        parts = state, derivative.apply(direction), derivative.apply_transpose(direction)
        results.append(model.domain.gather(np.hstack(parts)))
        assert made == ([] if most else ["hypre"])
    assert results[1] == pytest.approx(results[0], abs=1e-10)


@pytest.mark.ranks(3)
def test_native_conditions_on_a_mesh_with_fewer_cells_than_ranks():
    V = square(1)
    bc = fem.dirichletbc(function(V, lambda x: 2 + 0 * x[0]), fem.locate_dofs_geometrical(V, left))
    model = feinv.PDE(diffusion, V, V, [bc])
    assert feinv.evaluate(model(0.0), [(0, 0.5), (1, 0.5)]) == pytest.approx([2, 2.5])
    assert_second_order(model)


@pytest.mark.parametrize("residual", [diffusion, convection])
@pytest.mark.parametrize("shared", [True, False])
def test_a_singular_problem_is_refused(residual, shared, monkeypatch):
    monkeypatch.setattr(pattern, "_SMALL_FACTOR", 10**6 * shared)
    V = square(6)
    with pytest.raises(feinv.FeinvError, match="singular"):
        feinv.PDE(residual, V, V)(lambda x: x[0])


def test_an_indefinite_or_negated_residual_is_solved():
    V = interval(100)

    def waves(u, m, v):
        return (m * u * v - inner(grad(u), grad(v))) * dx

    for square_of_k, wave in (-4.0, np.cosh(2 * 0.5)), (25.0, np.cos(5 * 0.5)):
        u = feinv.PDE(waves, V, V, [feinv.Dirichlet(1.0)])(square_of_k)
        assert feinv.evaluate(u, [0.5]) == pytest.approx(1 / wave, rel=1e-3)


def test_an_overflow_is_a_failure_to_converge():
    V = square(2)
    with pytest.raises(feinv.ConvergenceError, match="infinite"):
        feinv.PDE(diffusion, V, V, ZERO)(1000.0)


@pytest.mark.parametrize(
    ("residual", "bcs", "cause"),
    [
        (lambda u, m, v: diffusion(u, 0.0, v), ZERO, "does not involve the unknown"),
        (lambda u, m, v: m * v * dx, ZERO, "does not involve the state"),
        (lambda u, m, v: u * v, ZERO, "must return a UFL form"),
        (lambda u, m, v: u * v * dx + m * dx, ZERO, "test function"),
        (lambda u, v: u * v * dx, ZERO, r"residual\(u, m, v\)"),
        ([diffusion] * 2, [ZERO] * 3, "Each experiment"),
        (diffusion, [0.0], "bcs must hold"),
        (diffusion, [feinv.Dirichlet("unkown")], "Did you mean"),
        (diffusion, [feinv.Dirichlet(0.0, lambda x: x[0] > 2)], "no facet"),
        (diffusion, [feinv.Dirichlet(np.nan)], "finite"),
    ],
)
def test_bad_input_is_refused(residual, bcs, cause):
    V = square(2)
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.PDE(residual, V, V, bcs)(0.0)


@pytest.mark.ranks(3)
def test_averages_over_regions_and_boundaries():
    V = square(4)
    halves = [lambda x: x[0] <= 0.5, lambda x: x[1] >= 0.25]
    field = function(V, lambda x: x[0] + 10 * x[1])
    assert feinv.Averages(V, halves)(field) == pytest.approx([5.25, 6.75])
    assert feinv.Averages(V, [right, left], boundary=True)(field) == pytest.approx([6, 5])
    tags = mesh.meshtags(V.mesh, 1, mesh.locate_entities_boundary(V.mesh, 1, right), 7)
    assert feinv.Averages(V, tags)(field) == pytest.approx([6])
    with pytest.raises(feinv.FeinvError, match="tag 8 holds no"):
        feinv.Averages(V, tags, [7, 8])


def test_the_aristoff_bangerth_vectors(measured):
    folder = measured / "aristoff_bangerth"
    V, M = square(32, kind="quadrilateral"), square(8, DG0, "quadrilateral")
    sensors = feinv.PointValues(V, [(i / 14, j / 14) for i in range(1, 14) for j in range(1, 14)])
    model = sensors @ feinv.PDE(
        lambda u, a, v: (a * inner(grad(u), grad(v)) - 10 * v) * dx, V, M, ZERO
    )
    model = model @ feinv.Pointwise(M, np.exp, np.exp)
    data = np.loadtxt(folder / "z_hat.txt").ravel()
    problem = feinv.Problem(model, data, 0.05, feinv.WhiteField(M, 2 / 8, mean=4))
    for case in range(5):
        logs = np.log(np.loadtxt(folder / f"input.{case}.txt")).reshape(8, 8)
        field = function(M, lambda x, logs=logs: logs[*(8 * x[1::-1]).astype(int)])
        z, log_likelihood, log_prior = (
            np.loadtxt(folder / f"output.{case}.{name}.txt").ravel()
            for name in ("z", "loglikelihood", "logprior")
        )
        assert model(field) == pytest.approx(z, rel=1e-8)
        at = feinv.map_estimate(problem, bounds=(field, field))
        assert -at.misfit == pytest.approx(log_likelihood[0], rel=1e-8)
        # Theirs is a density in θ, not in ln θ, and is scaled to be 1 at θ = 1.
        ours = at.misfit - at.cost - logs.sum() + 64 * 4**2 / (2 * 2**2)
        assert ours == pytest.approx(log_prior[0], rel=1e-8, abs=1e-10)
