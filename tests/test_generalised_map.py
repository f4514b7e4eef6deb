"""Priors and noise that are not Gaussian, against SciPy's general solvers."""

import dense
import numpy as np
import pytest
import pywt
from scipy import linalg, optimize, special
from support import DG0, P1, P2, cube, interval, nodal, square

import feinv
from feinv.core import cholesky
from feinv.core.joint import parametrise
from feinv.core.random import Random

N, M = 8, 12
CENTRES, POINTS = (np.arange(N) + 0.5) / N, np.linspace(0, 1, M)
BLUR = np.exp(-((POINTS[:, None] - CENTRES) ** 2) / 0.02) / 2
CLEAN = BLUR @ (1.0 * (abs(CENTRES - 0.45) < 0.25))
DATA = CLEAN + 0.05 * np.random.default_rng(0).standard_normal(M)
JUMPS = np.diff(np.eye(N), axis=0)


@pytest.fixture(scope="module")
def V():
    return interval(N, DG0)


@pytest.fixture(scope="module")
def blur(V):
    return feinv.LinearMap(V, M, BLUR[:, (N * feinv.nodes(V)[:, 0]).astype(int)])


def minimise(smooth, B=None, c=0.0, bounds=(None, None), start=0.5):
    """min smooth(x) + ‖B x − c‖₁ by SLSQP, with a further unknown above each absolute value."""
    B = np.zeros((0, N)) if B is None else B
    unit, c = np.eye(len(B)), np.broadcast_to(c, len(B))
    above = optimize.LinearConstraint(np.block([[B, unit], [-B, unit]]), np.append(c, -c))
    result = optimize.minimize(
        lambda z: smooth(z[:N]) + z[N:].sum(),
        np.full(N + len(B), start),
        method="SLSQP",
        jac="3-point",
        bounds=[bounds] * N + [(None, None)] * len(B),
        constraints=[above] if len(B) else [],
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    return result.x[:N], result.fun


def squares(x):
    return np.sum((BLUR @ x - DATA) ** 2) / (2 * 0.05**2)


def assert_agree(best, expected):
    assert best.cost == pytest.approx(expected[1], rel=1e-6)
    assert nodal(best.value)[1] == pytest.approx(expected[0], abs=1e-4 * abs(expected[0]).max())


@pytest.mark.ranks(3)
def test_the_reference_mode_under_a_uniform_prior():
    V, k, t = interval(400), np.arange(1, 13), np.arange(1, 41) / 40
    basis = [lambda x, j=j: np.sqrt(2) * np.sin(np.pi * j * x[0]) for j in k]
    data = t / 2 - t**3 / 2 + t**4 / 4 + 0.01 * np.cos(3 * t)
    prior = feinv.UniformSeries(V, basis, 0.5 / k**2)
    best = feinv.map_estimate(feinv.Problem(feinv.Fredholm(V, np.minimum, t), data, 1.0, prior))
    active = np.array([1, 0, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1])
    assert list(best.on_bound) == list(active)
    assert best.coefficients == pytest.approx(
        np.where(active, active * 0.5 / k**2, -0.0285264), 1e-3
    )
    assert best.cost == pytest.approx(0.0017415, rel=1e-3)
    assert not best.is_strong_mode


def test_pointwise_bounds_on_a_series(V, blur):
    prior = feinv.UniformSeries(V, "cosine", 0.6, decay=1, terms=N)
    best = feinv.map_estimate(feinv.Problem(blur, DATA, 0.05, prior), (0, 0.9))
    T = np.cos(np.pi * np.outer(CENTRES, range(N))) * np.where(range(N), np.sqrt(2), 1)
    radii = 0.6 / np.arange(1, N + 1)
    expected = optimize.minimize(
        lambda xi: squares(T @ xi) / 100,
        0 * radii,
        method="SLSQP",
        jac="3-point",
        bounds=optimize.Bounds(-radii, radii),
        constraints=optimize.LinearConstraint(T, 0, 0.9),
        options={"ftol": 1e-14},
    )
    assert_agree(best, (T @ expected.x, 100 * expected.fun))
    assert nodal(best.value_on_bound)[1].any()
    with pytest.raises(feinv.FeinvError, match="within the bounds"):
        feinv.map_estimate(feinv.Problem(blur, DATA, 0.05, prior), (5, 6))


@pytest.mark.parametrize(
    "bounds", [(None, None), pytest.param((0, 0.9), marks=pytest.mark.ranks(3))]
)
def test_besov(V, blur, bounds):
    best = feinv.map_estimate(feinv.Problem(blur, DATA, 0.05, feinv.Besov(V, 30)), bounds)
    analysis = np.vstack(pywt.wavedec(np.eye(N), "haar", axis=0)) / np.sqrt(N)
    weights = 30 * np.sqrt(2) ** np.array([0, 0, 1, 1, 2, 2, 2, 2])
    expected = minimise(squares, weights[:, None] * analysis, bounds=bounds)
    assert_agree(best, expected)
    assert (zeros := best.coefficients == 0).any()
    assert list(zeros) == list(abs(analysis @ expected[0]) < 1e-6)


@pytest.mark.ranks(3)
def test_total_variation_with_laplace_noise(V, blur):
    data = DATA + 5 * (np.arange(M) == 4)
    problem = feinv.Problem(blur, data, feinv.LaplaceNoise(0.05), feinv.TotalVariation(V, 3))
    B, c = np.vstack([BLUR / 0.05, 3 * JUMPS]), np.append(data / 0.05, np.zeros(N - 1))
    assert_agree(feinv.map_estimate(problem, (0, None)), minimise(lambda _: 0, B, c, (0, None)))


@pytest.mark.parametrize("background", [pytest.param(0.5, marks=pytest.mark.ranks(3)), 0.0])
def test_poisson_noise(V, blur, background):
    counts = np.random.default_rng(1).poisson(10 * CLEAN + background)
    problem = feinv.Problem(blur, counts, feinv.PoissonNoise(background), feinv.WhiteField(V, 3))

    def cost(x):
        return special.kl_div(counts, BLUR @ x + background).sum() + x @ x / (18 * N)

    assert not counts.all()
    expected = minimise(cost, bounds=(1e-12, None), start=5.0)
    assert_agree(feinv.map_estimate(problem, (0, None)), expected)


@pytest.mark.ranks(2)
def test_total_variation_where_no_factor_fits(monkeypatch):
    V, rng = cube(11, DG0, "hexahedron"), np.random.default_rng(0)
    through, along = rng.random((700, 3)), rng.standard_normal((700, 3))
    K = feinv.Radon(V, through - 9 * along, through + 9 * along)
    data = K(lambda x: 1.0 * (x[0] + x[1] < 1)) + 0.01 * rng.standard_normal(700)
    problem = feinv.Problem(K, data, 0.01, feinv.TotalVariation(V, 100))
    direct = feinv.map_estimate(problem)
    monkeypatch.setattr(cholesky, "MOST_ENTRIES", 0)
    cycled = feinv.map_estimate(problem)
    assert cycled.cost == pytest.approx(direct.cost, rel=1e-7)
    assert nodal(cycled.value)[1] == pytest.approx(nodal(direct.value)[1], abs=1e-4)


def test_isotropic_total_variation_in_2d():
    V = square(18)
    x, rng = feinv.nodes(V), np.random.default_rng(0)
    data = (np.hypot(*(x - 0.5).T) < 0.3) + 0.1 * rng.standard_normal(len(x))
    problem = feinv.Problem(feinv.PointValues(V, x), data, 0.1, feinv.TotalVariation(V, 200))
    best = feinv.map_estimate(problem)
    i, j = np.rint(18 * x).astype(int).T
    y = np.zeros((19, 19))
    y[i, j] = data

    def gradients(u):  # times the area, on the triangles below and above each diagonal
        across, up = np.diff(u, axis=0), np.diff(u, axis=1)
        return np.array([[across[:, :-1], up[1:]], [across[:, 1:], up[:-1]]]) * 200 / 36

    B = np.array([gradients(unit.reshape(19, 19)).ravel() for unit in np.eye(361)])
    p = ahead = np.zeros((2, 2, 18, 18))
    for step in range(1500):  # accelerated ascent of the dual, whose value is a lower bound
        q = ahead + gradients(y - 0.01 * (B @ ahead.ravel()).reshape(19, 19)) / 5
        q /= np.maximum(1, np.linalg.norm(q, axis=1, keepdims=True))
        p, ahead = q, q + step / (step + 3) * (q - p)
    pull = B @ p.ravel()
    assert best.cost == pytest.approx(pull @ y.ravel() - 0.005 * pull @ pull, rel=1e-5)


@pytest.mark.parametrize(
    ("make", "field", "variation"),
    [
        (lambda: square(4, P1, "quadrilateral"), lambda x: 3 * x[0] + 4 * x[1], 5),
        (lambda: interval(5, P2, grading=2), lambda x: x[0] ** 2, 1),
        pytest.param(
            lambda: square(4, DG0),
            lambda x: 1.0 * (x[0] > x[1]),
            2**0.5,
            marks=pytest.mark.ranks(3),
        ),
        (lambda: cube(2, DG0), lambda x: 2.0 * (x[2] > 0.5), 2),
        (lambda: cube(2, DG0, "hexahedron"), lambda x: 2.0 * (x[2] > 0.5), 2),
    ],
)
def test_total_variation_of_simple_fields(make, field, variation):
    prior = feinv.TotalVariation(make(), 1.0)
    (penalty,) = parametrise(prior).penalties
    part = penalty.norms.costs(penalty.operator.apply(prior.space.read(field, "x")))[0]
    assert prior.space.comm.allreduce(part) == pytest.approx(variation)


@pytest.mark.parametrize("basis", ["laplacian", "cosine", "haar", "db2"])
def test_families_are_orthonormal_and_draws_have_the_stated_spread(basis):
    V = square(64 if basis == "db2" else 16, P1 if basis == "laplacian" else DG0, "quadrilateral")
    V.mesh.geometry.x[:, 0] *= 2
    prior = feinv.UniformSeries(V, basis, 2.0, mean=1.0, decay=1, terms=10)
    T, space = prior.synthesis, prior.space
    fields = T.apply(np.eye(10)[T.domain.owned])
    assert space.pair(space.to_dual(fields), fields) == pytest.approx(np.eye(10), abs=0.03)
    draws = Random("test")
    spread = np.sqrt(np.mean(prior.deviations(draws, range(2000)) ** 2, axis=1))
    assert spread == pytest.approx(prior.std().x.array[: len(spread)], rel=0.1)


@pytest.mark.parametrize(
    ("boundary", "terms"),
    [pytest.param("neumann", 6, marks=pytest.mark.ranks(3)), ("dirichlet", 40)],
)
def test_the_eigenfunctions_of_a_square_come_with_their_multiplicities(boundary, terms):
    V = square(10, kind="quadrilateral")
    synthesis = feinv.UniformSeries(V, "laplacian", 1, terms=terms, boundary=boundary).synthesis
    modes = np.array([nodal(synthesis(unit))[1] for unit in np.eye(terms)])
    mass, stiffness = dense.matrices(np.linspace(0, 1, 11))
    kept = slice(1, -1) if boundary == "dirichlet" else slice(None)
    line = linalg.eigvalsh(stiffness[kept, kept], mass[kept, kept])
    values = np.sort(np.add.outer(line, line), axis=None)[:terms]
    laplacian = np.kron(stiffness, mass) + np.kron(mass, stiffness)
    assert modes @ np.kron(mass, mass) @ modes.T == pytest.approx(np.eye(terms), abs=1e-8)
    assert modes @ laplacian @ modes.T == pytest.approx(np.diag(values), abs=1e-6)


def test_the_eigenfunctions_of_an_interval():
    prior = feinv.UniformSeries(interval(200), "laplacian", [1, 1, 1], boundary="dirichlet")
    x, third = nodal(prior.synthesis([0, 0, 1]))
    assert abs(third) == pytest.approx(abs(np.sqrt(2) * np.sin(3 * np.pi * x[:, 0])), abs=1e-3)


def cases(V, unit):
    """Each is noise, prior and keywords, for data and unknown in this unit."""
    return {
        "white": (0.05 * unit, feinv.WhiteField(V, 0.3 * unit), {}),
        "tv": (0.05 * unit, feinv.TotalVariation(V), {}),
        "besov": (feinv.LaplaceNoise(0.05 * unit), feinv.Besov(V), {}),
        "series": (0.05 * unit, feinv.UniformSeries(V, "haar", 0.3 * unit, terms=N), {}),
        "ivanov": (0.05 * unit, None, {"radius": "discrepancy"}),
    }


@pytest.mark.parametrize("name", ["white", "tv", "besov", "series", "ivanov"])
def test_units_scale_the_answer_and_nothing_else(V, blur, name):
    results = []
    for unit in 1, 1e-9, 1e9:
        noise, prior, keywords = cases(V, unit)[name]
        problem = feinv.Problem(blur, DATA * unit, noise, prior)
        best = feinv.map_estimate(problem, (0, 1.1 * unit), **keywords)
        results.append([best.cost, *nodal(best.value)[1] / unit, *nodal(best.value_on_bound)[1]])
    assert results[1] == pytest.approx(results[0], abs=1e-5)
    assert results[2] == pytest.approx(results[0], abs=1e-5)
    if name in ("tv", "ivanov"):  # in the linear programme of "besov" the misfit jumps
        assert best.misfit == pytest.approx(M / 2, rel=3e-3)


def test_the_discrepancy_principle_at_its_limits(V, blur):
    with pytest.raises(feinv.FeinvError, match="No weight fits the data"):
        feinv.map_estimate(feinv.Problem(blur, DATA, 1e-4, feinv.TotalVariation(V)))
    flat = feinv.map_estimate(feinv.Problem(blur, DATA, 10.0, feinv.TotalVariation(V)))
    assert np.ptp(nodal(flat.value)[1]) < 1e-6


@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda V, K: feinv.UniformSeries(V, "cosine", [1, -1]), "radius 1 is -1"),
        (lambda V, K: feinv.UniformSeries(V, [1.0], [1, 1]), "one radius"),
        (lambda V, K: feinv.UniformSeries(V, "cosin", 1), "cosine"),
        (lambda V, K: feinv.Besov(V, wavelet="bior2.2"), "orthogonal"),
        (lambda V, K: feinv.TotalVariation(V, -1), "positive"),
        (lambda V, K: feinv.Problem(K, np.arange(M) - 1, feinv.PoissonNoise()), "entry 0 is -1"),
        (lambda V, K: feinv.LaplaceNoise(0), "positive"),
        (lambda V, K: feinv.Problem(K, DATA, 0.1, [None, None]), "parts"),
        (lambda V, K: feinv.map_estimate(feinv.Problem(K, DATA, 0.1), radius=2), "radius scales"),
    ],
)
def test_bad_input_is_refused(V, blur, make, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        make(V, blur)
