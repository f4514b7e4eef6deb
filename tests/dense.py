"""Linear finite elements on an interval in dense NumPy: answers that share no code with feinv."""

import numpy as np


def matrices(x, gamma=1.0):
    """The mass and stiffness matrices on the nodes x, for γ constant on each cell."""
    h = np.diff(x)
    mass, stiffness = np.zeros((2, len(x), len(x)))
    for i, ratio in enumerate(gamma / h):
        mass[i : i + 2, i : i + 2] += h[i] / 6 * np.array([[2, 1], [1, 2]])
        stiffness[i : i + 2, i : i + 2] += ratio * np.array([[1, -1], [-1, 1]])
    return mass, stiffness


def function_of(f, stiffness, mass):
    """f(M⁻¹S) M⁻¹."""
    root = np.linalg.inv(np.linalg.cholesky(mass))
    values, vectors = np.linalg.eigh(root @ stiffness @ root.T)
    modes = root.T @ vectors
    return modes * f(values) @ modes.T


def elliptic_covariance(x, gamma, delta, power):
    """Of the nodal values, with the Robin boundary."""
    mass, stiffness = matrices(x, gamma)
    stiffness[[0, -1], [0, -1]] += np.sqrt(gamma * delta) / 1.42
    return function_of(lambda value: value**-power, stiffness + delta * mass, mass)


def heat(x, time):
    """The propagator with insulated ends."""
    mass, stiffness = matrices(x)
    return function_of(lambda value: np.exp(-time * value), stiffness, mass) @ mass


def sensors(x, points):
    return np.array([np.interp(points, x, row) for row in np.eye(len(x))]).T


def posterior(forward, data, noise, prior, mean=0.0):
    """Mean and variance, in the information form, which loses no digits to small noise."""
    weighted = np.linalg.solve(noise, forward).T
    covariance = np.linalg.inv(np.linalg.inv(prior) + weighted @ forward)
    mean = np.broadcast_to(mean, len(prior))
    return mean + covariance @ weighted @ (data - forward @ mean), covariance.diagonal()
