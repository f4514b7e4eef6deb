"""Series with independent, uniformly distributed coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.gaussian import Distribution, batches, row_squares
from feinv.core.layout import Block
from feinv.core.model import Parametrisation
from feinv.core.operator import Linear, Operator
from feinv.core.random import Random
from feinv.core.space import Euclidean, same_everywhere
from feinv.fem.modes import cosines, laplacian_modes
from feinv.fem.space import L2, Field, as_space, scalar_space
from feinv.fem.wavelets import is_wavelet, wavelet_synthesis

_TERMS = 32
_MOST_ENTRIES = 5e8


class UniformSeries(Distribution):
    """x = mean + Σ ξₖ basis[k], with each ξₖ uniform on ±radii[k].

    Its generalised MAP estimate minimises the misfit over that box, which is Ivanov's method.

    Parameters
    ----------
    V
        The space of x.
    basis
        A list of fields, or a family that is orthonormal in L² and ordered from coarse to fine:
        ``"laplacian"``, the eigenfunctions on the mesh; ``"cosine"``; or an orthogonal wavelet of
        PyWavelets, such as ``"haar"`` or ``"db2"``. The last two live on the box around the mesh.
    radii
        An array with one for each term, or one number.
    mean
        A field.
    decay
        Multiplies the k-th radius by k^−decay, for k = 1, 2, …
    terms
        How many of a family to take; by default as many as there are radii, or else 32.
    boundary
        For ``"laplacian"``: ``"neumann"`` or ``"dirichlet"``.

    Attributes
    ----------
    radii
        The radius of each term, with the decay.
    synthesis
        The operator from the coefficients to x − mean.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        basis: Sequence[Field] | str,
        radii: Any,
        mean: Field = 0.0,
        *,
        decay: float = 0.0,
        terms: int | None = None,
        boundary: str = "neumann",
    ) -> None:
        space = as_space(V)
        super().__init__(space, space.read(mean, "mean"))
        radii = same_everywhere(space.comm, "radii", radii)
        if not isinstance(basis, str | list | tuple) or not basis:
            raise InputError(f"basis must be a list of fields or a family's name; got {basis!r}.")
        if terms is None:
            terms = (
                len(basis) if not isinstance(basis, str) else radii.size if radii.ndim else _TERMS
            )
        terms = checks.whole_number("terms", terms)
        if radii.shape not in ((), (terms,)) or (
            not isinstance(basis, str) and terms != len(basis)
        ):
            raise InputError(
                f"There must be one radius and one field for each of the {terms} terms; "
                f"got radii of shape {radii.shape}."
            )
        if (radii < 0).any():
            raise InputError(
                f"radii must not be negative; radius {radii.argmin()} is {radii.min():g}."
            )
        self.radii = radii * np.arange(1.0, terms + 1) ** -checks.non_negative("decay", decay)
        boundary = checks.one_of("boundary", boundary, ("neumann", "dirichlet"))
        self.synthesis = _synthesis(space, basis, terms, dirichlet=boundary == "dirichlet")
        self._radii = self.radii[self.synthesis.domain.owned, None]

    def parametrise(self) -> Parametrisation:
        space = self.synthesis.domain
        return Parametrisation(
            space, self.centre, self.synthesis, radii=self._radii, is_series=True
        )

    def deviations(self, random: Random, draws: Sequence[int]) -> Block:
        uniform = random.uniform(self.synthesis.domain.keys, draws)
        return self.synthesis.apply(self._radii * (2 * uniform - 1))

    def exact_variance(self) -> Block:
        rows, variance = self.synthesis.domain.indices, self.space.zeros()
        for run in batches(len(self.radii)):
            variance += row_squares(self.synthesis.apply(self._radii * np.equal.outer(rows, run)))
        return variance / 3


def _synthesis(space: L2, basis: Sequence[Field] | str, terms: int, *, dirichlet: bool) -> Operator:
    if terms * space.size > _MOST_ENTRIES and not is_wavelet(basis):
        raise InputError(f"{terms} terms on {space.size} nodes need too much memory; take fewer.")
    if not isinstance(basis, str):
        block = np.hstack([space.read(field, f"basis[{k}]") for k, field in enumerate(basis)])
    elif is_wavelet(basis):
        return wavelet_synthesis(scalar_space(space, "A family of wavelets"), basis, terms)
    elif checks.one_of("basis, unless a wavelet,", basis, ("laplacian", "cosine")) == "cosine":
        block = cosines(scalar_space(space, "A family of cosines"), terms)
    else:
        block = laplacian_modes(scalar_space(space, "The Laplacian"), terms, dirichlet=dirichlet)
    coefficients = Euclidean(terms, space.comm)
    return Linear(
        coefficients,
        space,
        lambda xi: block @ coefficients.gather(xi),
        lambda dual: space.pair(block, dual)[coefficients.owned],
    )
