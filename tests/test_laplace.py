import numpy as np
import pytest
from dolfinx import fem
from mpi4py import MPI
from scipy.optimize import brentq
from support import DG0, P1, P2, interval, nodal, square
from test_pde import source
from ufl import dot, dx, exp, grad

import feinv


@pytest.mark.ranks(3)
def test_subsurface_flow_meets_hippylib(measured):
    reference = np.load(measured.parent / "reference" / "hippylib_poisson_32.npz")
    U = square(32, P2)
    V = fem.functionspace(U.mesh, P1)
    ends = feinv.Dirichlet(lambda x: x[1], lambda x: np.isclose(x[1], 0) | np.isclose(x[1], 1))
    flow = feinv.PDE(lambda u, m, v: exp(m) * dot(grad(u), grad(v)) * dx(degree=4), U, V, [ends])
    sensors = feinv.PointValues(U, np.random.default_rng(1).uniform(0.1, (0.9, 0.5), (50, 2)))
    prior = feinv.EllipticField(V, [[0.125, 0.075], [0.075, 0.125]], 0.5)
    post = feinv.posterior(feinv.Problem(sensors @ flow, reference["data"], 0.005, prior))
    mean, std = (feinv.evaluate(field, reference["xy"]) for field in (post.mean, post.std()))
    assert mean == pytest.approx(reference["map"], abs=1e-3)
    assert std**2 == pytest.approx(reference["variance_exact"], rel=1e-3)


@pytest.mark.parametrize("level", [0.0, 2.0])
def test_a_source_has_the_exact_posterior(level):
    """Against Green's function, which linear elements give exactly at the nodes."""
    U = interval(10)
    V, sensors, data = fem.functionspace(U.mesh, DG0), np.array([0.2, 0.7]), np.array([0.1, -0.2])
    forward = feinv.PointValues(U, sensors) @ feinv.PDE(source, U, V, [feinv.Dirichlet(level)])
    post = feinv.posterior(feinv.Problem(forward, level + data, 0.01, feinv.WhiteField(V, 1.0)))
    x, mean = nodal(post.mean)
    K = 0.1 * (np.minimum.outer(sensors, x[:, 0]) - np.outer(sensors, x))
    covariance = np.linalg.inv(K.T @ K / 0.01**2 + 0.1 * np.eye(10))
    assert mean == pytest.approx(covariance @ K.T @ data / 0.01**2, rel=1e-7)
    assert nodal(post.std())[1] ** 2 == pytest.approx(covariance.diagonal(), rel=1e-7)


def test_counts_give_the_curvature_of_their_likelihood():
    V = interval(2, DG0, comm=MPI.COMM_SELF)
    prior = feinv.WhiteField(V, np.sqrt(0.5), mean=5.0)
    post = feinv.posterior(
        feinv.Problem(feinv.PointValues(V, [0.2, 0.8]), [9, 0], feinv.PoissonNoise(), prior)
    )
    rate = brentq(lambda x: x - 5 + 1 - 9 / x, 1, 10)
    assert nodal(post.mean)[1] == pytest.approx([rate, 4], rel=1e-4)
    assert nodal(post.std())[1] ** -2 == pytest.approx([1 + 9 / rate**2, 1], rel=1e-3)


def test_a_failed_solve_shortens_the_step():
    """Bratu's problem has no solution past m = 3.51, which the first full step overshoots."""
    V = interval(20)
    bratu = feinv.PDE(lambda u, m, v: source(u, m[0] * exp(u), v), V, 1, [feinv.Dirichlet(0.0)])
    forward = feinv.PointValues(V, [0.5]) @ bratu
    best = feinv.map_estimate(feinv.Problem(forward, forward([3.3]), 1e-4, feinv.Gaussian([100.0])))
    assert best.value == pytest.approx([3.3], abs=1e-4)
