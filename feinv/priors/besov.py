"""Besov priors."""

import numpy as np
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.joint import identity
from feinv.core.model import Parametrisation, Penalty, Prior
from feinv.core.terms import Norms
from feinv.fem.space import Field, scalar_space
from feinv.fem.wavelets import is_wavelet, wavelet_levels, wavelet_synthesis


class Besov(Prior):
    """x = mean + Σ ξₖ ψₖ with R = weight Σ 2^(j (smoothness − d/2)) |ξₖ|, the norm of B¹¹.

    The ψₖ are the periodic wavelets, orthonormal in L², on the box around the mesh; j is the level
    of each. Most coefficients of a MAP estimate are exactly zero.

    Parameters
    ----------
    V
        A scalar space.
    weight
        By default the discrepancy principle chooses it.
    smoothness
        At 1 the norm resembles total variation.
    wavelet
        An orthogonal wavelet of PyWavelets, such as ``"db2"`` or ``"sym4"``.
    levels
        There are 2^(levels d) coefficients; by default about as many as nodes.
    mean
        A field.
    """

    def __init__(
        self,
        V: fem.FunctionSpace,
        weight: float | None = None,
        smoothness: float = 1.0,
        wavelet: str = "haar",
        levels: int | None = None,
        mean: Field = 0.0,
    ) -> None:
        space = scalar_space(V, "Besov")
        super().__init__(space)
        if not is_wavelet(wavelet):
            raise InputError(
                "wavelet must name an orthogonal wavelet of PyWavelets, such as 'haar', 'db2' or "
                f"'sym4'; got {wavelet!r}."
            )
        dim = space.mesh.topology.dim
        resolved = max(int(np.log2(space.size) / dim + 0.45), 1)
        levels = resolved if levels is None else checks.whole_number("levels", levels)
        if levels > resolved + 2:
            raise InputError(f"This mesh resolves about {resolved} levels; got levels = {levels}.")
        self.weight = None if weight is None else checks.positive("weight", weight)
        self._centre = space.read(mean, "mean")
        self.synthesis = wavelet_synthesis(space, wavelet, 2 ** (levels * dim))
        exponent = checks.non_negative("smoothness", smoothness) - dim / 2
        self._factors = 2 ** (exponent * wavelet_levels(self.synthesis.domain.size, dim))

    def parametrise(self) -> Parametrisation:
        space = self.synthesis.domain
        penalty = Penalty(identity(space), Norms(self._factors[space.owned]), self.weight)
        return Parametrisation(
            space, self._centre, self.synthesis, penalties=(penalty,), is_series=True
        )
