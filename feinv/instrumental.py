"""Instrumental regression: an operator, its data and their noise, all estimated from a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from dolfinx import fem
from mpi4py import MPI
from scipy.spatial.distance import cdist

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import GaussianMeasure, White
from feinv.core.layout import Block
from feinv.core.operator import Linear, Operator
from feinv.core.parallel import anywhere, largest, smallest, together, total
from feinv.core.progress import log
from feinv.core.space import Euclidean, same_everywhere
from feinv.fem.points import as_points
from feinv.fem.space import L2, scalar_space
from feinv.forward.point_values import PointValues
from feinv.inference.image import Image
from feinv.inference.posterior import posterior
from feinv.inference.problem import Problem
from feinv.priors.elliptic import MaternField

_MOST_ENTRIES = 250_000_000
_MOST_RANK = 3000
_CHUNK = 2_000_000


def instrumental_regression(
    V: fem.FunctionSpace,
    response: Any,
    regressors: Any,
    instruments: Any,
    prior: GaussianMeasure | None = None,
    *,
    bandwidth: float | None = None,
    density: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    noise: float | None = None,
) -> Problem:
    """The problem for φ in G = φ(Z) + ε, where E(ε | W) = 0 though ε may depend on Z. Collective.

    Its data are Ê(Ê(G | W) | Z) and its operator is φ ↦ Ê(Ê(φ(Z) | W) | Z), by Nadaraya and
    Watson's estimator, in the L² space of the density of Z. Its noise is σ̂² T̂* T̂ / n, where T̂*
    is that same double smoothing, from values at the sample to functions of Z.

    Parameters
    ----------
    V
        The space of φ, on a mesh that holds all the regressors.
    response, regressors, instruments
        G, Z and W, with a row for each observation; Z and W may have several columns.
    prior
        By default a Matérn field with the mean of G, thrice its spread, and twice the mesh's size.
    bandwidth
        Of the Gaussian kernels, in standard deviations of each column. By default, Scott's rule.
    density
        The joint density of Z and W if it is known, up to a factor, as a kernel ``density(z, w)``.
        The conditional expectations are then exact in Z, and need no bandwidth.
    noise
        σ. By default it is estimated from the residuals of a first fit.
    """
    plain = scalar_space(V, "instrumental_regression", continuous=True)
    Z, comm = as_points(regressors, plain.mesh, "regressors"), plain.comm
    G, W = (
        same_everywhere(comm, "response", response),
        same_everywhere(comm, "instruments", instruments),
    )
    W = W[:, None] if W.ndim == 1 else W
    if G.shape != (len(Z),) or W.ndim != 2 or len(W) != len(Z):
        raise InputError(
            f"There are {len(Z)} regressors, so response must have shape ({len(Z)},) and "
            f"instruments {len(Z)} rows; got shapes {G.shape} and {W.shape}."
        )
    for name, array in ("instrument", W), ("regressor", Z), ("response", G[:, None]):
        if (
            flat := np.flatnonzero(np.ptp(array, axis=0) <= 1e-12 * np.abs(array).max(axis=0))
        ).size:
            raise InputError(
                f"The {name} in column {flat[0]} is constant, so it says nothing of φ."
            )
    if W.shape[1] < Z.shape[1]:
        raise InputError(f"{Z.shape[1]} regressors need as many instruments; got {W.shape[1]}.")
    _check_relevance(Z, W)
    sample = Euclidean(len(G), comm)
    if density is None:
        bandwidth = None if bandwidth is None else checks.positive("bandwidth", bandwidth)
        space, smooth = _estimated(plain, sample, Z, W, bandwidth)
        inner: Operator = PointValues(space, Z)
    else:
        space, smooth, inner = _known(plain, sample, W, density)
    if prior is None:
        x = plain.coordinates
        size = np.linalg.norm([largest(comm, c) - smallest(comm, c) for c in x.T])
        prior = MaternField(plain, 3 * G.std(), 2 * size, mean=G.mean())
    data = smooth(G)

    def problem(level: float) -> Problem:
        return Problem(smooth @ inner, data, Image(White(sample, level), smooth), prior)

    if noise is None:
        noise = float(np.std(G - inner(posterior(problem(G.std())).mean)))
        log.info("The residuals of a first fit have the standard deviation %.3g.", noise)
    return problem(checks.positive("noise", noise))


def _check_relevance(Z: np.ndarray, W: np.ndarray) -> None:
    """Warn if a cubic in each instrument predicts some regressor hardly better than chance."""
    scores = (W - W.mean(axis=0)) / W.std(axis=0)
    design = np.hstack([np.ones((len(W), 1)), scores, scores**2, scores**3])
    fit, _, rank, _ = np.linalg.lstsq(design, Z)
    shares = (design @ fit).var(axis=0) / Z.var(axis=0)
    if np.any(shares * (len(Z) - rank) < 3 * (rank - 1) * (1 - shares)):
        log.warning("The instruments are weak: they explain %.2g of a regressor.", shares.min())


def _estimated(
    plain: L2, sample: Euclidean, Z: np.ndarray, W: np.ndarray, bandwidth: float | None
) -> tuple[L2, Operator]:
    """The space of Z's estimated density, and the smoothing over W and then over Z."""
    z_width, w_width = (
        (bandwidth or len(X) ** (-1 / (4 + X.shape[1]))) * X.std(axis=0) for X in (Z, W)
    )
    factor = _kernel_factor(sample, W / w_width)
    rows = sample.gather(factor / (factor @ total(sample.comm, factor.sum(axis=0)))[:, None])
    nodes, step = plain.coordinates / z_width, max(1, _CHUNK // len(Z))
    left, marginal = np.empty((len(nodes), rows.shape[1])), plain.zeros()
    for start in range(0, len(nodes), step):
        part = slice(start, start + step)
        squares = cdist(nodes[part], Z / z_width, "sqeuclidean")
        nearest = squares.min(axis=1, keepdims=True)  # far from the sample, all would underflow
        weights = np.exp((nearest - squares) / 2)
        sums = weights.sum(axis=1, keepdims=True)
        left[part], marginal[part] = weights @ rows / sums, sums * np.exp(-nearest / 2)
    space = _weighted(plain, marginal)
    return space, Linear(
        sample,
        space,
        lambda values: left @ sample.pair(factor, values),
        lambda dual: factor @ space.pair(left, dual),
    )


def _known(
    plain: L2, sample: Euclidean, W: np.ndarray, density: Callable[..., np.ndarray]
) -> tuple[L2, Operator, Operator]:
    """The space of Z's density, T* and T, with the sample of W as the quadrature rule in w."""
    if plain.size * len(W) > _MOST_ENTRIES:
        raise InputError(f"With a density, nodes × observations must be at most {_MOST_ENTRIES:g}.")
    with together(plain.comm, "Evaluating density"):
        values = checks.finite_array(
            "density", density(plain.coordinates.T[..., None], W.T[:, None])
        )
        joint = np.broadcast_to(values, (1, plain.local_size, len(W)))[0]
    volumes = plain.to_dual(plain.zeros() + 1)
    sums = plain.pair(volumes, joint)
    if anywhere(plain.comm, joint < 0) or sums.min() <= 0:
        raise InputError("density must not be negative, nor zero for all z at an observed w.")
    conditional = joint / sums
    marginal = conditional.sum(axis=1, keepdims=True)
    space, scale = _weighted(plain, marginal), 1 / np.where(marginal > 0, marginal, 1)

    def spread(values: Block) -> Block:
        return conditional @ sample.gather(values)

    def collect(dual: Block) -> Block:
        return plain.pair(conditional, dual)[sample.owned]

    smooth = Linear(sample, space, lambda g: scale * spread(g), lambda y: collect(scale * y))
    expect = Linear(space, sample, lambda x: collect(volumes * x), lambda g: volumes * spread(g))
    return space, smooth, expect


def _weighted(plain: L2, marginal: Block) -> L2:
    """L² of the density with this shape, kept off zero so that the norm stays definite."""
    marginal = np.maximum(marginal, 1e-6 * largest(plain.comm, marginal))
    mass = plain.pair(plain.to_dual(plain.zeros() + 1), marginal)
    return L2(plain.V, plain.write(marginal / mass))


def _kernel_factor(sample: Euclidean, points: np.ndarray, tolerance: float = 1e-5) -> Block:
    """L with L Lᵀ = exp(−|pᵢ − pⱼ|²/2) to `tolerance` in each entry, by pivoted Cholesky."""
    mine, comm = points[sample.owned], sample.comm
    most = min(len(points), _MOST_RANK, _MOST_ENTRIES // len(points))
    factor, left = np.empty((len(mine), most), order="F"), np.ones(len(mine))
    for rank in range(most + 1):
        rounded = left.round(9)  # so that near ties fall the same way on any number of ranks
        best = (rounded.max(), sample.owned.start + int(rounded.argmax())) if len(mine) else (0, 0)
        error, pivot = comm.allreduce(best, op=MPI.MAXLOC)
        if error < tolerance:
            return factor[:, :rank].copy()
        if rank < most:
            row = total(comm, factor[sample.indices == pivot, :rank].sum(axis=0))
            column = np.exp(-np.sum((mine - points[pivot]) ** 2, axis=1) / 2)
            factor[:, rank] = (column - factor[:, :rank] @ row) / np.sqrt(1 - row @ row)
            left -= factor[:, rank] ** 2
    raise InputError(
        f"Smoothing over these instruments needs more than {most} directions. "
        "Give a larger bandwidth, or fewer instruments."
    )
