import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from dolfinx import fem
from mpi4py import MPI
from scipy import io, ndimage, optimize
from support import DG0, P1, ROOT, WORLD, nodal

import feinv

PLACES = [(0.45, 0.2), (-0.45, -0.2)]


def truth(x):
    return 1 + np.exp(-((x[0] - 0.45) ** 2 + (x[1] - 0.2) ** 2) / 0.15)


@cache
def setting(element=P1, alone=False):
    tank = feinv.tank(8, cell_size=0.3, segments=2, comm=MPI.COMM_SELF if alone else WORLD)
    V = fem.functionspace(tank.mesh, element)
    eit = feinv.EIT(V, tank)
    return V, tank, eit, eit(truth) + 1e-4 * np.random.default_rng(0).standard_normal(40)


def assert_finds_the_bump(field):
    bump, water = feinv.evaluate(field, PLACES)
    assert 1.45 < bump < 2.5
    assert water == pytest.approx(1, abs=0.1)


PRIORS = {
    "matern": lambda V: feinv.MaternField(V, 0.5, 1.0, mean=1),
    "elliptic": lambda V: feinv.EllipticField(V, 0.5, 4, mean=1),
    "kernel": lambda V: feinv.KernelField(V, lambda s, t: np.exp(-((s - t) ** 2).sum(0) * 4), 1),
    "white": lambda V: feinv.WhiteField(V, 0.2, mean=1),
    "total variation": lambda V: feinv.TotalVariation(V, 10),
    "besov": lambda V: feinv.Besov(V, 10, levels=3, mean=1),
    "series": lambda V: feinv.UniformSeries(V, "cosine", 0.4, mean=1, terms=20, decay=0.3),
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("bounds", [None, (0.97, 1.8)])
def test_every_prior_works_with_and_without_bounds(name, bounds):
    V, _, eit, data = setting()
    start = 1 if name == "total variation" else None
    problem = feinv.Problem(eit, data, 1e-4, PRIORS[name](V))
    best = feinv.map_estimate(problem, bounds, start=start, tolerance=1e-3)
    assert_finds_the_bump(best.value)
    if bounds:
        assert 0.97 <= nodal(best.value)[1].min() < nodal(best.value)[1].max() <= 1.8


def test_every_noise_model_works():
    V, _, eit, data = setting()
    prior, spoilt = PRIORS["matern"](V), data + 0.05 * (np.arange(40) == 7)
    counter = feinv.EIT(V, setting()[1], -1e7 * eit.currents, "adjacent")
    for arguments in [
        (eit, data, np.full(40, 1e-4)),
        (eit, data, 5e-9 * (np.eye(40) + 1)),
        (eit, spoilt, feinv.LaplaceNoise(1e-4)),
        (counter, np.random.default_rng(0).poisson(counter(truth)), feinv.PoissonNoise()),
    ]:
        problem = feinv.Problem(*arguments, prior)
        assert_finds_the_bump(feinv.map_estimate(problem, tolerance=1e-3).value)


def test_the_posterior_matches_dense_algebra_on_differences_of_the_model():
    V, _, eit, data = setting(alone=True)
    x, field = V.tabulate_dof_coordinates()[:, :2], fem.Function(V)
    C = 0.2 * np.exp(-np.linalg.norm(x - x[:, None], axis=2))
    prior = feinv.KernelField(V, lambda s, t: 0.2 * np.exp(-np.linalg.norm(s - t, axis=0)), 1)
    post = feinv.posterior(feinv.Problem(eit, data, 1e-3, prior))

    def model(values):
        field.x.array[:] = values
        return eit(field)

    mode = post.mean.x.array
    J = optimize.approx_fprime(mode, model, 1e-6)
    gain = C @ J.T @ np.linalg.inv(J @ C @ J.T + 1e-6 * np.eye(40))
    assert mode == pytest.approx(1 + gain @ (data - model(mode) + J @ (mode - 1)), abs=1e-3)
    assert post.std().x.array == pytest.approx(np.sqrt(np.diag(C - gain @ J @ C)), rel=2e-3)


@pytest.mark.ranks(3)
def test_contact_impedances_are_estimated_with_the_conductivity():
    V, tank, *_ = setting()
    exponents = np.sin(np.arange(8))
    data = feinv.EIT(V, tank, contact_impedance=0.1 * np.exp(exponents), withheld=False)(truth)
    eit = feinv.EIT(V, tank, contact_impedance=0.1, withheld=False, estimate_contacts=True)
    prior = [feinv.MaternField(V, 0.3, 1.0), feinv.Gaussian(np.ones(8))]
    problem = feinv.Problem(eit @ feinv.Pointwise(V, np.exp), data, 1e-4, prior)
    logarithm, found = feinv.map_estimate(problem, tolerance=1e-2).value
    assert_finds_the_bump(feinv.Pointwise(V, np.exp)(logarithm))
    assert found == pytest.approx(exponents, abs=0.1)


@pytest.mark.parametrize("element", [P1, DG0])
def test_continuation_finds_an_object_where_a_sharp_step_has_no_slope(element):
    V, _, eit, _ = setting(element)
    data = eit(lambda x: np.where(np.hypot(x[0] - 0.45, x[1] - 0.2) < 0.35, 2, 1))
    found = []
    for width in 0.1, [0.1]:
        materials = feinv.LevelSet(V, [0.5, 1, 2], [-1, 1], width)
        problem = feinv.Problem(eit @ materials, data, 3e-4, feinv.MaternField(V, 0.5, 1.0))
        found.append(feinv.evaluate(materials(feinv.map_estimate(problem).value), PLACES))
    assert np.array(found) == pytest.approx(np.array([[2, 1], [1, 1]]), abs=0.05)


def frames():
    """Redundant injections, with an error common to both frames and some readings lost."""
    V, tank, *_ = setting()
    currents = np.hstack([feinv.eit_pattern(name, 8) for name in ("adjacent", "skip 2")])
    eit = feinv.EIT(V, tank, currents, "adjacent", 1e-3 / 3, withheld=False)
    rng = np.random.default_rng(0)
    error = 1e-3 * rng.standard_normal((16, 8))
    after = eit(lambda x: 3 * truth(x)).reshape(16, 8) + error
    after[2], after[:, 5], after[9, 1] = np.nan, np.nan, np.nan
    before = eit(3.0).reshape(16, 8) + error
    return [feinv.EITReadings(currents, eit.measurements, frame) for frame in (after, before)]


@pytest.mark.ranks(3)
def test_a_difference_combines_injections_and_cancels_common_errors():
    V, tank, *_ = setting()
    eit = feinv.eit_difference(V, tank, *frames())
    assert eit.forward.background == pytest.approx(3, rel=2e-3)
    assert len(eit.data) == 7 * 7 + 6
    assert eit.forward(lambda x: eit.forward.background * truth(x)) == pytest.approx(
        eit.data, abs=1e-4
    )
    assert np.linalg.eigvalsh(eit.noise)[0] > 0


def test_redundant_injections_reveal_the_noise():
    (V, tank, *_), (after, before) = setting(), frames()
    noisy = after.voltages + 0.01 * np.random.default_rng(1).standard_normal((16, 8))
    noise = feinv.eit_difference(V, tank, replace(after, voltages=noisy), before).noise
    assert np.sqrt(np.linalg.eigvalsh(noise)[0]) == pytest.approx(0.01, rel=0.3)


def test_frames_that_do_not_match_are_refused():
    (V, tank, *_), (after, before) = setting(), frames()
    for changes, cause in [
        ({"voltages": before.voltages.T}, "needs a row for each column"),
        ({"voltages": -before.voltages}, "unlike a homogeneous body"),
        ({"voltages": np.nan * before.voltages}, "No reading is present"),
        ({"measurements": -before.measurements}, "same patterns"),
        ({"currents": before.currents[::-1]}, "Injection 0 differs"),
    ]:
        with pytest.raises(feinv.InputError, match=cause):
            feinv.eit_difference(V, tank, after, replace(before, **changes))


@pytest.mark.ranks(3)
def test_files_are_read_or_refused(shared_tmp):
    currents, voltages = np.ones((4, 3)), np.arange(6.0).reshape(3, 2)
    if WORLD.rank == 0:
        for name, values in {"good": voltages.reshape(-1, 1), "short": np.ones(5)}.items():
            variables = {"Inj": currents, "Mpat": currents[:, :2], "Uel": values}
            io.savemat(shared_tmp / f"{name}.mat", variables)
        io.savemat(shared_tmp / "struct.mat", {"frame": variables | {"Uel": voltages.T}})
        io.savemat(shared_tmp / "other.mat", {"truth": voltages})
    assert feinv.read_eit(shared_tmp / "good.mat").voltages == pytest.approx(voltages)
    assert feinv.read_eit(shared_tmp / "struct.mat").voltages == pytest.approx(voltages)
    for name, cause in {"short": "3 injections", "other": "KTC2023", "none": "no file"}.items():
        with pytest.raises(feinv.InputError, match=cause):
            feinv.read_eit(shared_tmp / f"{name}.mat")


def test_the_score_matches_its_definition_by_filters():
    one, other = np.zeros((2, 256, 256))
    one[40:90, 60:120], one[150:200, 150:190], other[50:100, 70:120] = 1, 2, 1

    def blur(image):
        window = {"sigma": 80, "mode": "constant", "truncate": 2}
        return ndimage.gaussian_filter(1.0 * image, **window) / ndimage.gaussian_filter(
            np.ones_like(one), **window
        )

    scores = []
    for x, y in (one == 1, other == 1), (one == 2, other == 2):
        a, b = blur(x), blur(y)
        structure = (2 * (blur(x * y) - a * b) + 9e-4) / (a - a * a + b - b * b + 9e-4)
        scores.append((2 * a * b + 1e-4) / (a * a + b * b + 1e-4) * structure)
    assert feinv.ktc_score(one, other) == pytest.approx(np.mean(scores))
    assert feinv.ktc_score(one, one) == pytest.approx(1)


@pytest.fixture
def demo(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "demos"), *sys.path])
    return __import__("eit_tank")


def test_the_demo_segments_a_measured_target_at_the_hardest_level(demo, measured):
    readings, reference = (feinv.read_eit(measured / f"ktc2023/{n}.mat") for n in ("data2", "ref"))
    readings.voltages[readings.currents[:12].any(axis=0)] = readings.voltages[:, :12] = np.nan
    assert np.isfinite(readings.voltages).sum() == 513
    expected = io.loadmat(measured / "ktc2023/true2.mat")["truth"]
    assert feinv.ktc_score(expected, demo.reconstruct(readings, reference)[-1]) > 0.83


def test_the_demo_finds_the_objects_in_a_photograph_of_kit4(demo, measured):
    frames = (feinv.read_eit(measured / f"kit4/datamat_{n}.mat") for n in ("4_4", "1_0"))
    image = demo.reconstruct(*frames, 1 / 10)[-1]
    centres = ndimage.center_of_mass(image > 0, image, [1, 2])
    assert np.array(centres) == pytest.approx(np.array([(183, 148), (135, 191)]), abs=12)
