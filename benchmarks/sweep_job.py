"""The cases of sweep.py: FOLDER [NAME ...]. Making a case's inputs is timed only in "First"."""

import sys
import time
from functools import cache, cached_property
from functools import partial as call
from pathlib import Path

import h5py
import meshio
import numpy as np
import scipy.io
from dolfinx import fem, mesh
from harness import Report
from kernel_problem import disc, distance
from mpi4py import MPI
from ufl import dot, dx, exp, grad

import feinv

SIZES = 2_500, 40_000
SLOW = {"KernelField", "pooled", "map_estimate"}
"""These get a quarter of both sizes, to keep the sweep short."""

COMM, disc = MPI.COMM_WORLD, cache(disc)


def bump(x):
    return 1 + np.exp(-8 * (x[0] - 0.3) ** 2 - 5 * x[1] ** 2) + 0.5 * (x[0] < -0.4)


def decay(t, s):
    return np.exp(-3 * distance(t, s))


def darcy(u, m, v):
    return (exp(m) * dot(grad(u), grad(v)) - v) * dx


def seepage(u, u_t, m, v, t):
    return u_t * v * dx + darcy(u, m, v)


class Inputs:
    """For about n unknowns, on an interval or an unstructured disc; made when first asked for."""

    def __init__(self, n, folder):
        self.n, self.side, self.folder = n, int(n**0.5), folder
        self.random = np.random.default_rng(n)
        self.points = self.random.uniform(-0.7, 0.7, (n, 2))
        self.image = self.random.random((2 * self.side, 2 * self.side))
        self.angles = np.linspace(0, np.pi, self.side // 2, endpoint=False)
        self.V = fem.functionspace(disc(n), ("Lagrange", 1))

    line = cached_property(lambda w: linear(mesh.create_unit_interval(COMM, w.n)))
    cube = cached_property(
        lambda w: linear(mesh.create_unit_cube(COMM, *[int((w.n / 4) ** (1 / 3))] * 3))
    )
    field = cached_property(lambda w: feinv.from_image(w.V, w.image))
    prior = cached_property(lambda w: feinv.MaternField(w.V, 1.0, 0.4))
    sensors = cached_property(lambda w: feinv.PointValues(w.V, w.points[:150]))
    heat = cached_property(lambda w: w.sensors @ feinv.Heat(w.V, 0.004))
    blur = cached_property(lambda w: feinv.Fredholm(w.line, decay, w.random.random(150)))
    tank = cached_property(lambda w: feinv.tank(16, cell_size=2.4 / w.side))

    def noisy(self, model):
        clean = model(bump)
        return self.random.normal(clean, 0.01)

    def problem(self, model=None, prior=None, noise=0.01):
        model = model or self.heat
        return feinv.Problem(model, self.noisy(model), noise, prior or self.prior)

    def deblurring(self, prior=None, noise=0.01):
        return self.problem(self.blur, prior or feinv.MaternField(self.line, 1.0, 0.3), noise)

    def frames(self):
        model = feinv.EIT(linear(self.tank.mesh), self.tank, withheld=False, contact_impedance=1e-3)
        tables = (model(field).reshape(16, 16) for field in (bump, 1.0))
        return [feinv.EITReadings(model.currents, model.measurements, table) for table in tables]

    def scan(self):
        rays = feinv.parallel_beam(self.angles, 400, 0.22)
        offsets = feinv.Scan(np.zeros(rays[0].shape[:2]), self.angles, *rays).offsets((1, 2))
        return feinv.Scan(np.sqrt(np.maximum(35**2 - offsets**2, 0)) / 14, self.angles, *rays)

    def file(self, name):
        path, side = self.folder / name, self.side
        if path.suffix == ".csv":
            np.savetxt(path, self.points, "%.6f", ";", header="x;y", comments="")
        elif path.suffix == ".msh":
            geometry = self.V.mesh.geometry
            meshio.Mesh(geometry.x, {"triangle": geometry.dofmaps[0]}).write(path, "gmsh")
        elif path.suffix == ".mat":
            pairs = feinv.eit_pattern("adjacent", side)
            scipy.io.savemat(path, {"Inj": pairs, "Mpat": pairs, "Uel": np.ones((side**2, 1))})
        elif path.suffix == ".h5":
            counts = np.exp(-self.scan().sinogram)[:, None]
            parts = {"data": counts, "data_white": counts**0, "data_dark": 0 * counts}
            with h5py.File(path, "w") as file:
                file.create_group("exchange").update(parts, theta=np.degrees(self.angles))
        else:
            feinv.save(path, overwrite=True, mean=self.field, std=self.field)
        return path


def linear(domain):
    return fem.functionspace(domain, ("Lagrange", 1))


def applied(make, *arguments, **options):
    """Make a model, and apply it, its derivative and the transpose of that."""

    def work():
        model = make(*arguments, **options)
        image, derivative = model.linearise(model.domain.zeros() + 1)
        derivative.apply(derivative.apply_transpose(image))

    return work


def described(make, *arguments, **options):
    """Make a prior or a posterior, and ask for its standard deviation and four draws."""

    def work():
        measure = make(*arguments, **options)
        return measure.std(), measure.sample(4, seed=0)

    return work


def estimated(problem, *arguments, **options):
    return call(feinv.map_estimate, problem, *arguments, **options)


def classical(scheme, *arguments):
    return lambda w: call(scheme, w.blur, w.noisy(w.blur), *arguments)


def cases():
    """For each name, a function from `Inputs` to the call that is timed."""
    f, fixed, halves = feinv, [feinv.Dirichlet(0.0)], [lambda x: x[0] < 0, lambda x: x[0] > 0]
    return {
        "L2": lambda w: lambda: f.L2(w.V, bump).mass,
        "evaluate": lambda w: call(f.evaluate, w.field, w.points),
        "nodes": lambda w: call(f.nodes, w.V),
        "to_image": lambda w: call(f.to_image, w.field, w.image.shape),
        "from_image": lambda w: call(f.from_image, w.V, w.image),
        "matthews": lambda w: call(f.matthews, w.image > 0.5, w.image > 0.4),
        "ktc_score": lambda w: call(f.ktc_score, *w.random.integers(3, size=(2, 256, 256))),
        "parallel_beam": lambda w: call(f.parallel_beam, w.angles, 2 * w.side, 0.01),
        "fan_beam": lambda w: call(f.fan_beam, w.angles, 2 * w.side, 0.01, 3, 2),
        "cone_beam": lambda w: call(f.cone_beam, w.angles, (8, w.side), 0.01, 3, 2),
        "Scan": lambda w: lambda: w.scan().without_air().binned(2, 2).arc(90),
        "tank": lambda w: lambda: w.tank,
        "tank, 3D": lambda w: call(f.tank, 16, height=1.0, cell_size=2.5 / w.n ** (1 / 3)),
        "PointValues": lambda w: applied(f.PointValues, w.V, w.points),
        "Averages": lambda w: applied(f.Averages, w.V, halves),
        "Component": lambda w: applied(f.Component, fem.functionspace(w.V.mesh, ("P", 1, (2,))), 1),
        "Pointwise": lambda w: applied(f.Pointwise, w.V, np.tanh),
        "LevelSet": lambda w: applied(f.LevelSet, w.V, [1, 2, 5], [0, 1], 0.2),
        "LinearMap": lambda w: applied(f.LinearMap, w.V, 50, w.random.random((50, w.n))),
        "NonlinearMap": lambda w: applied(
            f.NonlinearMap, [1], w.n, lambda a: w.points[:, 0] * a**2
        ),
        "with_nuisance": lambda w: applied(f.with_nuisance, w.sensors, offset=True, gain=True),
        "Fredholm": lambda w: applied(f.Fredholm, w.line, lambda t, s: np.cos(40 * abs(t - s))),
        "Fredholm, 2D": lambda w: applied(f.Fredholm, w.V, decay),
        "Fredholm, 3D to points": lambda w: applied(f.Fredholm, w.cube, decay, w.image[:, :3]),
        "Volterra": lambda w: applied(f.Volterra, w.line, decay, singularity=0.3),
        "Heat": lambda w: applied(f.Heat, w.V, [0.002, 0.03], bump),
        "Radon": lambda w: applied(f.Radon, w.V, *f.fan_beam(w.angles, w.side, 4 / w.side, 3, 2)),
        "HollowDisc": lambda w: applied(f.HollowDisc, w.scan(), 60 / w.side),
        "EIT": lambda w: applied(f.EIT, linear(w.tank.mesh), w.tank, "skip 2"),
        "eit_difference": lambda w: call(
            f.eit_difference, linear(w.tank.mesh), w.tank, *w.frames()
        ),
        "PDE": lambda w: applied(f.PDE, darcy, w.V, w.V, fixed),
        "TransientPDE": lambda w: applied(f.TransientPDE, seepage, w.V, w.V, fixed, grid=range(9)),
        "check_adjoint": lambda w: call(f.check_adjoint, w.heat),
        "check_derivative": lambda w: call(f.check_derivative, f.Pointwise(w.V, np.exp), bump),
        "WhiteField": lambda w: described(f.WhiteField, w.V, 1.0),
        "EllipticField": lambda w: described(f.EllipticField, w.V, bump, 20.0),
        "MaternField": lambda w: described(f.MaternField, w.V, 1.0, 0.4, 1.5),
        "KernelField": lambda w: described(f.KernelField, w.line, lambda t, s: decay(t, s) ** 2),
        "KernelField, 2D": lambda w: described(
            f.KernelField, w.V, lambda t, s: np.exp(-4 * distance(t, s) ** 2)
        ),
        "UniformSeries": lambda w: described(f.UniformSeries, w.line, "cosine", 1.0, terms=30),
        "Gaussian": lambda w: described(f.Gaussian, 0.9 ** scipy.linalg.toeplitz(range(w.n // 20))),
        "SystematicNoise": lambda w: described(f.SystematicNoise, 0.1, w.points.T),
        "rkhs_norm": lambda w: call(f.rkhs_norm, w.prior, w.field),
        "posterior": lambda w: described(f.posterior, w.problem()),
        "stacked": lambda w: call(f.posterior, f.stacked([w.problem(), w.problem(w.sensors)])),
        "pooled": lambda w: (
            lambda: f.posterior(
                f.pooled(w.blur, [w.noisy(w.blur)] * 20, 0.01, w.deblurring().prior)
            )
        ),
        "tune": lambda w: call(f.tune, call(f.MaternField, w.line), w.blur, w.noisy(w.blur)),
        "instrumental_regression": lambda w: (
            lambda: f.posterior(
                f.instrumental_regression(
                    linear(mesh.create_interval(COMM, 200, (-2, 2))),
                    *(w.points @ [[1, 1, 1], [1, 0.5, 0]]).T,
                )
            )
        ),
        "map_estimate": lambda w: estimated(w.problem(), (0.8, None)),
        "TotalVariation": lambda w: estimated(w.deblurring(f.TotalVariation(w.line, 5.0))),
        "Besov": lambda w: estimated(w.deblurring(f.Besov(w.line, 5.0))),
        "LaplaceNoise": lambda w: estimated(w.deblurring(noise=f.LaplaceNoise(0.01))),
        "PoissonNoise": lambda w: estimated(
            f.Problem(w.blur, w.random.poisson(2, 150), f.PoissonNoise(0.1), w.deblurring().prior),
            (0, None),
        ),
        "Checkpoint": lambda w: estimated(
            w.deblurring(), (1.1, None), checkpoint=f.Checkpoint(w.folder / "a.npz", 0, False)
        ),
        "mcmc": lambda w: call(f.mcmc, w.deblurring(), 50, chains=2, seed=0),
        "tikhonov": classical(f.tikhonov, "gcv"),
        "spectral_cutoff": classical(f.spectral_cutoff, 1e-5),
        "landweber": classical(f.landweber, 500),
        "best_approximate": classical(f.best_approximate),
        "singular_system": lambda w: call(f.singular_system, w.heat),
        "read_table": lambda w: call(f.read_table, w.file("a.csv")),
        "read_mesh": lambda w: call(f.read_mesh, w.file("a.msh")),
        "read_eit": lambda w: call(f.read_eit, w.file("a.mat")),
        "read_scan": lambda w: call(f.read_scan, w.file("a.h5")),
        "save": lambda w: call(w.file, "result"),
        "load": lambda w: call(f.load, w.file("result")),
        "plot": lambda w: call(f.plot, w.field, path=w.folder / "a.png"),
    }


def seconds(case, size, folder):
    """With and without the making of the inputs."""
    inputs, start = Inputs(size, folder), time.perf_counter()
    work, middle = case(inputs), time.perf_counter()
    try:
        work()
    except feinv.ConvergenceError as error:
        print(error, file=sys.stderr)
        return np.nan, np.nan
    return time.perf_counter() - np.array([start, middle])


if __name__ == "__main__":
    folder, wanted, rows = Path(sys.argv[1]), set(sys.argv[2:]), {}
    for name, case in cases().items():
        if not wanted or {name, name.split(",")[0]} & wanted:
            sizes = [size // 4 if name in SLOW else size for size in (SIZES[0], *SIZES)]
            first, small, large = (seconds(case, size, folder) for size in sizes)
            rows[name + ", ¼ size" * (name in SLOW)] = first[0], small[1], large[1]
    Report(rows=rows).emit()
