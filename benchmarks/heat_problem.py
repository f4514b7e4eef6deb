"""The backward-heat benchmark, in NumPy alone so that feinv and its peer read one definition."""

import numpy as np

TIME, STEPS, NOISE = 0.01, 50, 0.01
GAMMA, DELTA = 0.1, 2.0
SAMPLES = 100


def truth(x):
    def bump(centre, width):
        return np.exp(-((x[0] - centre[0]) ** 2 + (x[1] - centre[1]) ** 2) / (2 * width**2))

    return bump((0.35, 0.65), 0.08) + 0.7 * bump((0.7, 0.3), 0.1)


def sensors(layout, dimension=2):
    """400 points on a "grid", or so many at "random"; in 3D always at random."""
    if layout == "grid" and dimension == 2:
        line = (np.arange(20) + 0.5) / 20
        return np.array([(x, y) for x in line for y in line])
    return np.random.default_rng(2).random((400, dimension))


def warp(x):
    """Grades a unit mesh smoothly: cells at one corner are a ninth the width of those opposite."""
    return x * (0.2 + 0.8 * x)


def noisy(readings):
    return readings + NOISE * np.random.default_rng(0).standard_normal(len(readings))
