"""The Fredholm benchmark, in NumPy alone so that feinv and its peer read one definition.

The kernel is min(t, s) on (0, 1), the prior is Matérn 3/2, and the unknowns are cell values.
"""

import numpy as np

NOISE, LENGTH = 1e-3, 0.2


def midpoints(count):
    return (np.arange(count) + 0.5) / count


def covariance(t, s):
    z = np.sqrt(3) * abs(t - s) / LENGTH
    return (1 + z) * np.exp(-z)


def data(count):
    """The exact image of sin(πs) + sin(3πs)/2 at so many midpoints, with noise."""
    t = midpoints(count)
    waves = (np.pi, 1), (3 * np.pi, 0.5)
    exact = sum(height * (np.sin(k * t) / k**2 + t / k) for k, height in waves)
    return exact + NOISE * np.random.default_rng(0).standard_normal(count)


def matrices(unknowns, observations):
    """The forward matrix by the midpoint rule, and the prior covariance."""
    s = midpoints(unknowns)
    return np.minimum.outer(midpoints(observations), s) / unknowns, covariance(s[:, None], s)


def dense_errors(mean, std, observations):
    """The largest errors against the closed form: of the mean over its maximum, and of each std."""
    forward, prior = matrices(len(mean), observations)
    cross = forward @ prior
    gain = np.linalg.solve(cross @ forward.T + NOISE**2 * np.eye(observations), cross)
    exact = data(observations) @ gain
    return {
        "mean_error": abs(mean - exact).max() / abs(exact).max(),
        "std_error": abs(std / np.sqrt(prior.diagonal() - (cross * gain).sum(axis=0)) - 1).max(),
    }
