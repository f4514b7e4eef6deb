"""Selected entries of (A⁻¹M)ᵏ A⁻¹, for about the cost of a few factorisations.

That matrix is the coefficient of εᵏ in (A − εM)⁻¹. A multifrontal elimination and Takahashi's
backward recurrence find the entries of an inverse on the pattern of its factor; carried out on
truncated power series in ε, they give the coefficient exactly, with no difference quotient.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from feinv.core import cholesky
from feinv.core.fronts import Elimination
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.subdomain import Subdomain


def inverse_diagonal(
    a: Matrix, m: Matrix, readout: Matrix, order: int, terms: Sequence[tuple[float, float]]
) -> Block | None:
    """The diagonal of Σ weight T (B⁻¹M)^(order − 1) B⁻¹ Tᵀ, or None if no factor of A fits.

    The sum is over `terms` (shift, weight), with B = A + shift M. A and M have one pattern, which
    holds that of TᵀT for the matrix T, `readout`. Collective.
    """
    subdomain = Subdomain.of(a)
    if not subdomain.fits:
        return None
    stiffness, mass = (subdomain.filled(matrix.owned_rows().data) for matrix in (a, m))
    values = np.zeros(stiffness.nnz)
    for shift, weight in terms:
        series = np.zeros((order + 1, stiffness.nnz))
        series[:2] = stiffness.data + shift * mass.data, -mass.data
        interior = Elimination(stiffness, series[:order], subdomain.analysis)
        values += weight * interior.inverse(_shared_inverse(subdomain, interior.schur))[-1]
    inverse = subdomain.globalise(
        sparse.csr_array((values, stiffness.indices, stiffness.indptr), stiffness.shape)
    )
    rows = readout.owned_rows()
    return (readout @ inverse).owned_rows().multiply(rows).sum(axis=1)[:, None]


def _shared_inverse(subdomain: Subdomain, schur: np.ndarray) -> np.ndarray:
    """The inverse on a rank's shared rows, given its summand of the Schur complement there."""
    matrices = [subdomain.on_interface(term) for term in schur]
    analysis = cholesky.analyse(matrices[0], subdomain.interface_size)
    matrices = [cholesky.reordered(matrix, analysis.order) for matrix in matrices]
    series = np.array([matrix.data for matrix in matrices])
    inverse = Elimination(matrices[0], series, analysis).inverse(np.zeros((len(schur), 0, 0)))
    rows = np.argsort(analysis.order)[subdomain.shared]
    for matrix, values in zip(matrices, inverse, strict=True):
        matrix.data = values
    corner = np.array([matrix[rows][:, rows].toarray() for matrix in matrices])
    return (corner + corner.mT) / 2
