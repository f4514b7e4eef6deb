import h5py
import numpy as np
import pytest
import scipy.io
import scipy.optimize
from mpi4py import MPI
from support import DG0, P1, ROOT, WORLD, launch, nodal, square

import feinv
from feinv.core.random import Random


def scanner(V, views, detectors):
    angles = np.pi * (np.arange(views) + 0.3) / views
    return feinv.Radon(
        V, *feinv.parallel_beam(angles, detectors, 1.2 / detectors, centre=(0.5, 0.5))
    )


def dense(action, source, target):
    return target.gather(action(np.eye(source.size)[source.owned]))


def block(x):
    return 1.0 * ((abs(x[0] - 0.5) < 0.25) & (abs(x[1] - 0.375) < 0.25))


def noisy(clean, std):
    return clean + std * np.random.default_rng(0).standard_normal(clean.shape)


def variance_errors(radon, prior, noise, max_rank):
    """The errors of the standard deviation in standard errors, and the relative standard errors."""
    X, Y = radon.domain, radon.codomain
    post = feinv.posterior(
        feinv.Problem(radon, noisy(radon(0.0), noise), noise, prior), max_rank=max_rank
    )
    A, C = dense(radon.apply, X, Y) / noise, dense(prior.covariance, X, X)
    exact = np.sqrt(np.linalg.inv(np.linalg.inv(C) + A.T @ A).diagonal())
    std, error = (X.gather(X.read(u, "std"))[:, 0] for u in (post.std(), post.std_error()))
    return (std - exact) / error, error / std


def test_the_estimated_std_matches_dense_algebra_at_32_squared():
    V = square(32, P1, "quadrilateral")
    errors, shares = variance_errors(scanner(V, 30, 40), feinv.MaternField(V, 1, 0.2), 0.03, 128)
    assert shares.max() <= 0.02
    assert np.abs(errors).max() < 4.5
    assert 0.8 < np.sqrt(np.mean(errors**2)) < 1.2


@pytest.mark.parametrize("case", ["estimated prior", "lost digits", "no basis"])
def test_the_estimated_std_in_hard_cases(case, monkeypatch):
    V = square(12, DG0, "quadrilateral")
    prior = feinv.WhiteField(V, 0.1)
    if case == "estimated prior":
        monkeypatch.setattr(prior, "exact_variance", lambda: None)
    noise, rank = {"lost digits": (1e-7, None), "no basis": (0.3, 0)}.get(case, (0.1, None))
    errors, shares = variance_errors(scanner(V, 16, 16), prior, noise, rank)
    assert 0 < shares.min() <= shares.max() <= 0.02
    assert np.abs(errors).max() < 4
    assert 0.7 < np.sqrt(np.mean(errors**2)) < 1.3


@pytest.mark.ranks(3)
def test_the_estimated_std_is_the_same_on_one_rank():
    stds = []
    for comm in WORLD, MPI.COMM_SELF:
        V = square(12, P1, "quadrilateral", comm)
        radon = scanner(V, 12, 16)
        problem = feinv.Problem(radon, noisy(radon(0.0), 0.1), 0.1, feinv.MaternField(V, 1, 0.2))
        stds.append(nodal(feinv.posterior(problem, max_rank=16).std())[1])
    assert stds[0] == pytest.approx(stds[1], rel=1e-4)


PRIORS = {
    "white": lambda V: feinv.WhiteField(V, 0.1),
    "matern": lambda V: feinv.MaternField(V, 1, 0.3),
    "kernel": lambda V: feinv.KernelField(V, lambda t, s: np.exp(-np.hypot(*(t - s)[:2]) / 0.3)),
    "tv": lambda V: feinv.TotalVariation(V, 10),
    "besov": lambda V: feinv.Besov(V, 1),
    "none": lambda V: None,
}


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("noise", ["gaussian", "laplace", "poisson"])
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_every_prior_noise_and_bound_recovers_a_block(prior, noise, bounds):
    V = square(8, DG0, "quadrilateral")
    radon = scanner(V, 12, 12)
    forward, data = radon, noisy(radon(block), 0.003)
    if noise == "poisson":
        forward = radon @ feinv.Pointwise(V, lambda x: 5e4 * x)
        data = np.random.default_rng(0).poisson(forward(block) + 1e3)
    model = {"laplace": feinv.LaplaceNoise(0.003), "poisson": feinv.PoissonNoise(1e3)}
    problem = feinv.Problem(forward, data, model.get(noise, 0.003), PRIORS[prior](V))
    x, values = nodal(feinv.map_estimate(problem, bounds, tolerance=1e-6).value)
    assert np.abs(values - block(x.T)).max() < 0.1
    assert bounds is None or 0 <= values.min() <= values.max() <= 1


def test_a_uniform_series_recovers_its_coefficients():
    V = square(8, P1, "quadrilateral")
    radon, prior = scanner(V, 4, 8), feinv.UniformSeries(V, [1.0, lambda x: x[0]], [1, 3])
    best = feinv.map_estimate(feinv.Problem(radon, radon(lambda x: 0.5 - 2 * x[0]), 0.01, prior))
    assert best.coefficients == pytest.approx([0.5, -2], abs=1e-5)


@pytest.mark.ranks(3)
def test_quasi_newton_finds_the_bounded_minimum():
    V = square(30, DG0, "quadrilateral")
    radon = scanner(V, 30, 30)
    data = noisy(radon(block), 0.02)
    best = feinv.map_estimate(
        feinv.Problem(radon, data, 0.02, feinv.WhiteField(V, 0.01)), (0, 1), tolerance=1e-5
    )
    A = scipy.sparse.csr_array(dense(radon.apply, radon.domain, radon.codomain))

    def cost(x):
        r = (A @ x - data) / 0.02
        return r @ r / 2 + x @ x / 0.18, A.T @ r / 0.02 + x / 0.09

    exact = scipy.optimize.minimize(
        cost, np.zeros(900), jac=True, bounds=[(0, 1)] * 900, method="L-BFGS-B", tol=1e-13
    )
    assert best.cost == pytest.approx(exact.fun, rel=2e-5)
    assert best.iterations <= 2  # rounds; Newton's method takes more


@pytest.mark.ranks(3)
def test_systematic_noise_is_its_dense_covariance():
    std, patterns = np.linspace(1, 2, 7), 3 * np.cos(np.arange(14)).reshape(2, 7)
    noise = feinv.SystematicNoise(std, patterns)
    Y, C = noise.space, np.diag(std**2) + patterns.T @ patterns
    assert dense(noise.covariance, Y, Y) == pytest.approx(C)
    assert dense(noise.plus_white(2).precision, Y, Y) == pytest.approx(
        np.linalg.inv(C + 2 * np.eye(7))
    )
    draws = Y.gather(noise.deviations(Random("test"), range(20_000)))
    assert np.cov(draws) == pytest.approx(C, abs=0.4)


def fan_scan(degrees, centre=(1.0, -2.0), radius=34.87):
    """Of a solid disc, with no hardening."""
    angles = np.radians(degrees)
    starts, ends = feinv.fan_beam(angles, 560, 0.2, 410.66, 143.08)
    along = (ends - starts) / np.linalg.norm(ends - starts, axis=2, keepdims=True)
    misses = np.sum((starts - centre) ** 2, axis=2) - np.sum((starts - centre) * along, axis=2) ** 2
    return feinv.Scan(np.sqrt(np.maximum(radius**2 - misses, 0)) / 15 + 0.02, angles, starts, ends)


def test_arcs_wrap_around_and_bins_average():
    scan = fan_scan(np.arange(0, 361, 10))
    assert np.degrees(scan.arc(40, 340).angles) == pytest.approx([340, 350, 0, 10, 20])
    binned = scan.arc(40, 340).binned(3, 4)
    assert binned.sinogram[0, 70] == pytest.approx(scan.sinogram[[34, 35, 0], 280:284].mean())
    assert np.degrees(binned.angles) == pytest.approx([350, 375])
    assert scan.without_air().sinogram[:, 0] == pytest.approx(np.zeros(37))
    with pytest.raises(feinv.FeinvError, match="do not cover the arc"):
        scan.arc(40).arc(90)
    with pytest.raises(feinv.FeinvError, match="does not match the geometry"):
        feinv.Scan(scan.sinogram.T, scan.angles, scan.starts, scan.ends)


@pytest.mark.ranks(3)
def test_the_disc_is_found_and_its_model_has_the_right_derivative():
    disc = feinv.HollowDisc(fan_scan(np.arange(60), radius=30), 4, radius=None, hardening=[30])
    assert [*disc.centre, disc.radius] == pytest.approx([1, -2, 30], abs=0.01)
    assert np.abs(disc.data).max() < 0.1  # no holes
    assert feinv.check_derivative(disc, lambda x: np.sin(x[0] / 9)).order > 1.9
    with pytest.raises(feinv.FeinvError, match="disc of radius 30"):
        feinv.HollowDisc(fan_scan(np.arange(60), radius=30))


def test_matthews_correlation():
    truth, guess = [1] * 8 + [0] * 4, [1] * 6 + [0] * 2 + [1] + [0] * 3
    assert feinv.matthews(guess, truth) == pytest.approx((6 * 3 - 2) / np.sqrt(7 * 8 * 4 * 5))
    assert feinv.matthews(np.ones(12), truth) == 0


def test_counts_become_line_integrals_about_the_right_axis(tmp_path):
    theta = np.arange(0, 180, 5.0)
    p = np.exp(-((np.arange(64) - 27.3 - 9 * np.cos(np.radians(theta))[:, None]) ** 2) / 30)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = 10 + 990 * np.exp(-p[:, None]), theta
        file["exchange/data_white"] = np.full((2, 1, 64), 1000)
        file["exchange/data_dark"] = np.full((2, 1, 64), 10)
    scan = feinv.read_scan(tmp_path / "scan.h5")
    assert scan.sinogram == pytest.approx(p)
    assert scan.offsets((0, 0))[5] == pytest.approx(np.arange(64) - 27.3, abs=0.02)
    with pytest.raises(feinv.FeinvError, match="no file"):
        feinv.read_scan(tmp_path / "missing.mat")


@pytest.mark.parametrize("form", ["one white image", "rows first", "one row", "radians", "no unit"])
def test_other_forms_of_data_exchange(tmp_path, form):
    theta, random = np.arange(0, 180, 20.0), np.random.default_rng(0)
    p, white = random.random((9, 3, 8)), random.uniform(900, 1100, (1, 3, 8))
    arrange = {"rows first": lambda a: a.swapaxes(0, 1), "one row": lambda a: a[:, 1]}.get(
        form, abs
    )
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        group = file.create_group("exchange")
        group["data"] = arrange(white * np.exp(-p))
        group["data_white"] = white[0] if form == "one white image" else arrange(white)
        group["theta"] = np.radians(theta) if form in ("radians", "no unit") else theta
        if form == "radians":
            group["theta"].attrs["units"] = np.bytes_("rad")
        if form == "rows first":
            group["data"].attrs["axes"] = group["data_white"].attrs["axes"] = "y:theta:x"
    if form == "no unit":
        with pytest.raises(feinv.InputError, match="has no unit"):
            feinv.read_scan(tmp_path / "scan.h5")
    else:
        scan = feinv.read_scan(tmp_path / "scan.h5")
        assert scan.sinogram == pytest.approx(p[:, 1])
        assert np.degrees(scan.angles) == pytest.approx(theta)


def test_the_tooths_axis_is_found(measured):
    scan = feinv.read_scan(measured / "tooth" / "tooth.h5")
    assert -scan.offsets((0, 0))[0, 0] == pytest.approx(295.5, abs=0.7)


def test_the_demo_segments_a_measured_limited_angle_file(measured, tmp_path):
    folder = measured / "htc2022"
    scan = scipy.io.loadmat(folder / "htc2022_tc_full.mat", simplify_cells=True)["CtDataFull"]
    scan["sinogram"] = scan["sinogram"][400:461]
    scan["parameters"]["angles"] = scan["parameters"]["angles"][400:461]
    scipy.io.savemat(tmp_path / "scan.mat", {"CtDataLimited": scan})
    result = launch(
        1, ROOT / "demos" / "ct_limited_angle.py", tmp_path / "scan.mat", "--out", tmp_path / "out"
    )
    assert result.returncode == 0, result.stderr
    truth = scipy.io.loadmat(folder / "htc2022_tc_full_recon_fbp_seg.mat")["reconFullFbpSeg"]
    assert (
        np.corrcoef(np.load(tmp_path / "out" / "segmentation.npy").ravel(), truth.ravel())[0, 1]
        > 0.96
    )
