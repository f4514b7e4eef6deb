"""The subsurface benchmark, in NumPy alone so that feinv and its peer read one definition.

−∇·(exp(m) ∇u) = 0 on the unit square, with u = y on top and bottom; u is quadratic and m linear.
Sizes and prior are those of hIPPYlib's tutorial.
"""

import numpy as np

NOISE, GAMMA, DELTA = 0.005, 0.1, 0.5
ANISOTROPY = ((1.25, 0.75), (0.75, 1.25))
SENSORS = np.random.default_rng(1).uniform((0.1, 0.1), (0.9, 0.5), (50, 2))
SAMPLES = 100


def truth(x):
    dip = np.exp(-((x[0] - 0.6) ** 2 + (x[1] - 0.3) ** 2) / 0.02)
    return 1.5 * np.sin(2 * np.pi * x[0]) * np.sin(np.pi * x[1]) - dip


def noisy(readings):
    return readings + NOISE * np.random.default_rng(0).standard_normal(len(readings))
