"""Checks that the stated noise suits the data, and double precision."""

import numpy as np
from scipy.special import chdtri

from feinv.core.errors import InputError
from feinv.core.progress import log
from feinv.inference.basis import KrylovBasis


def check_precision(basis: KrylovBasis) -> None:
    """Refuse redundant data that are so exact that rounding would move the fit past the noise."""
    space, probes = basis.space, np.random.default_rng(0).standard_normal((basis.rank, 4))
    errors = basis.signals @ (space.pair(basis.directions, basis.images @ probes) - probes)
    blur = np.sqrt(space.dots(basis.floor.precision(errors), errors).mean() / max(basis.rank, 1))
    if blur > 1:
        raise InputError(
            "The noise is too small for double precision: these data repeat each other, and "
            f"rounding would move their fit by {blur:.1g} times the noise. State a noise of at "
            "least 1e-6 of the signal, or give a larger alpha."
        )


def check_misfit(basis: KrylovBasis, misfit: float) -> None:
    """Warn if the misfit is far outside the χ² range that the stated noise allows."""
    space = basis.space
    if misfit > 1.2 * chdtri(space.size, 1e-4):
        verdict = "small, or the model or the prior is wrong"
    elif space.is_euclidean and misfit < 0.5 * chdtri(_least_freedom(basis), 1 - 1e-4):
        verdict = "large"
    else:
        return
    log.warning(
        "The misfit is %.3g for %d data: the stated noise is too %s. feinv.tune can estimate it.",
        misfit,
        space.size,
        verdict,
    )


def _least_freedom(basis: KrylovBasis) -> float:
    """A cautious count of the noise's directions that the fit leaves in the residual."""
    shares = 1 - basis.space.dots(basis.directions, basis.signals)
    return np.sum(shares**2) + (basis.space.size - basis.rank) / (1 + max(basis.strength, 0))
