"""The Aristoff-Bangerth model in NumPy alone, to integrate one conductivity given all others.

Changing θ on one square changes the stiffness matrix on 25 nodes, so by Woodbury's identity one
inverse gives the readings for every value of every square.
"""

import numpy as np
from scipy import linalg, special

NOISE, MEAN, STD = 0.05, 4.0, 2.0
LOGS = np.arange(-5, 17, 0.15)
"""The quadrature points in ln θ. Weighted by θ, the prior is N(8, 2²)."""


def _hats(x):
    return np.maximum(1 - np.abs(32 * x[:, None] - np.arange(33)), 0)


def _square_stiffness():
    differences, sums = np.diff(np.eye(5), axis=0), np.eye(5)[1:] + np.eye(5)[:-1]
    stiffness = differences.T @ differences
    mass = sums.T @ sums / 4 + stiffness / 12
    return np.kron(stiffness, mass) + np.kron(mass, stiffness)


_STIFFNESS = _square_stiffness()
_ROOT = np.real(linalg.sqrtm(_STIFFNESS))
_GRID = np.arange(33 * 33).reshape(33, 33)
_FREE = _GRID[1:-1, 1:-1].ravel()
_NODES = np.array(
    [_GRID[i : i + 5, j : j + 5].ravel() for j, i in 4 * np.argwhere(np.ones((8, 8)))]
)
_BLOCKS = _NODES[:, :, None], _NODES[:, None, :]
_SENSORS = np.kron(*[_hats(np.arange(1, 14) / 14)] * 2)


def conditional_means(theta, data):
    """E(θₖ | the other θ, data) for each k. Its posterior mean is that of θₖ."""
    matrix, inverse, free = *np.zeros((2, _GRID.size, _GRID.size)), np.ix_(_FREE, _FREE)
    np.add.at(matrix, _BLOCKS, theta[:, None, None] * _STIFFNESS)
    inverse[free] = linalg.inv(matrix[free], assume_a="pos", check_finite=False)
    state = inverse.sum(axis=1) * 10 / 32**2
    values, vectors = np.linalg.eigh(_ROOT @ inverse[_BLOCKS] @ _ROOT)
    modes = _ROOT @ vectors
    responses = modes.mT @ (inverse @ _SENSORS.T)[_NODES]
    changes = (np.exp(LOGS) - theta[:, None])[:, :, None]
    amounts = changes / (1 + changes * values[:, None]) * (state[_NODES][:, None] @ modes)
    residuals = _SENSORS @ state - data - amounts @ responses
    energy = np.sum(residuals**2, axis=2) / NOISE**2 + (LOGS - MEAN) ** 2 / STD**2
    return special.softmax(-energy / 2, axis=1) @ np.exp(LOGS)
