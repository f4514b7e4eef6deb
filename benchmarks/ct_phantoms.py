"""Simulated HTC2022 scans of discs with many small, angular holes. No feinv code is involved.

A hole is a convex polygon, given as rows (a, b, c) of inequalities a x + b y ≤ c.
"""

import numpy as np

RADIUS, PIXEL = 34.87, 0.1483223


def scattered(random):
    """25 triangles, rectangles and pentagons, 4 to 11 mm across."""
    holes, taken = [], []
    while len(holes) < 25:
        centre, reach = random.uniform(-30, 30, 2), random.uniform(2.2, 5.5)
        is_free = all(np.hypot(*(centre - c)) > reach + r + 0.5 for c, r in taken)
        if is_free and np.hypot(*centre) + reach < 31:
            sides = random.integers(3, 6)
            normals = _directions(random.uniform(0, 7) + 2 * np.pi * np.arange(sides) / sides)
            depths = reach * np.cos(np.pi / sides) * random.uniform(0.7, 1, sides)
            holes.append(np.column_stack([normals, normals @ centre + depths]))
            taken.append((centre, reach))
    return holes


def honeycomb(random):
    """18 Voronoi cells, between walls 3 mm thick."""
    seeds = np.zeros((0, 2))
    while len(seeds) < 18:
        seed = random.uniform(-27, 27, 2)
        if np.hypot(*seed) < 27 and (np.hypot(*(seeds - seed).T) > 8.5).all():
            seeds = np.vstack([seeds, seed])
    rim = np.column_stack([_directions(np.arange(24) * np.pi / 12), np.full(24, 29.5)])
    holes = []
    for i, seed in enumerate(seeds):
        steps = np.delete(seeds, i, axis=0) - seed
        gaps = np.hypot(*steps.T)
        normals = steps / gaps[:, None]
        holes.append(np.vstack([rim, np.column_stack([normals, normals @ seed + gaps / 2 - 1.5])]))
    return holes


def simulate(family, seed, degrees):
    """The contents of a limited-angle file, and the true segmentation.

    Noise, air reading, hardening and drift have the sizes seen in the measured scans.
    """
    random = np.random.default_rng(seed)
    holes, centre = family(random), random.uniform(-1, 1, 2)
    angles = random.integers(300) + np.arange(0, degrees + 0.25, 0.5)
    across = _directions(np.radians(angles))[:, None]
    along = across[..., ::-1] * [-1, 1]
    starts = -410.66 * along - centre
    rays = 553.74 * along + (np.arange(1120)[:, None] - 559.5) * 0.1 * across  # two an element
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    misses = np.sum(starts**2, axis=-1) - np.sum(starts * rays, axis=-1) ** 2
    paths = 2 * np.sqrt(np.maximum(RADIUS**2 - misses, 0))
    x = (np.arange(512) - 255.5) * PIXEL
    pixels = np.stack(np.meshgrid(x, -x), axis=-1) - centre
    truth = np.linalg.norm(pixels, axis=-1) < RADIUS
    for hole in holes:
        slopes = rays @ hole[:, :2].T
        crossings = (hole[:, 2] - starts @ hole[:, :2].T) / slopes
        near = np.where(slopes < 0, crossings, -np.inf).max(axis=-1)
        paths -= np.maximum(np.where(slopes > 0, crossings, np.inf).min(axis=-1) - near, 0)
        truth &= (pixels @ hole[:, :2].T > hole[:, 2]).any(axis=-1)

    p = np.linspace(0, 3, 300)
    p = np.interp(paths, 23.9 * p + random.uniform(-0.7, 0.5) * p**2 + 1.653 * p**3, p)
    light = np.exp(-p).reshape(-1, 560, 2).mean(axis=-1)
    light += 0.0005 * np.sin(np.radians(2 * angles[:, None]) + random.uniform(0, 7))  # drift
    light *= 1 + 0.002 * random.standard_normal(560)  # each element's gain
    light += 0.004 * np.sqrt(light) * random.standard_normal(light.shape)
    parameters = {
        "angles": angles,
        "distanceSourceOrigin": 410.66,
        "distanceSourceDetector": 553.74,
        "pixelSizePost": 0.2,
        "numDetectorsPost": 560,
    }
    return {"CtDataLimited": {"sinogram": 0.015 - np.log(light), "parameters": parameters}}, truth


def _directions(angles):
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)
