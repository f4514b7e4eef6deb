"""The scores by which the tomography challenges compare a segmentation with the truth."""

from typing import Any

import numpy as np

from feinv.core import checks
from feinv.core.errors import InputError


def matthews(segmentation: Any, truth: Any) -> float:
    """The Matthews correlation of two 0/1 images: 1 if they agree, and 0 for a blind guess."""
    images = [checks.finite_array("An image", image) != 0 for image in (segmentation, truth)]
    if images[0].shape != images[1].shape:
        raise InputError(f"The images differ in shape: {images[0].shape} and {images[1].shape}.")
    a, b = (image - image.mean() for image in images)
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) or 1))


def ktc_score(truth: Any, segmentation: Any) -> float:
    """KTC2023's score of a 256×256 image of 0 (water), 1 (resistive) and 2 (conductive).

    It is the structural similarity of the masks of a class, in a Gaussian window of 80 pixels,
    averaged over the pixels and the classes 1 and 2. A perfect image scores 1.
    """
    images = checks.finite_array("truth", truth), checks.finite_array("segmentation", segmentation)
    if any(image.shape != (256, 256) for image in images):
        raise InputError(f"The score needs two 256×256 images; got {[i.shape for i in images]}.")
    distances = np.abs(np.arange(256) - np.arange(256)[:, None])
    window = np.exp(-((distances / 80) ** 2) / 2) * (distances <= 160)
    window /= window.sum(axis=1, keepdims=True)
    x, y = (np.array([image == 1, image == 2]) for image in images)
    a, b, both = (window @ mask @ window.T for mask in (x, y, x & y))
    means = (2 * a * b + 1e-4) / (a**2 + b**2 + 1e-4)
    return float(np.mean(means * (2 * (both - a * b) + 9e-4) / (a - a**2 + b - b**2 + 9e-4)))
