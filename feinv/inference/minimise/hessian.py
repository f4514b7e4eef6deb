"""Newton systems: H + Σ Bᵢᵀ Wᵢ Bᵢ on the free unknowns, where H is the smooth part's Hessian."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import linalg, sparse

from feinv.core.errors import ConvergenceError
from feinv.core.gaussian import GaussianMeasure, row_squares
from feinv.core.joint import is_proper
from feinv.core.layout import Block, Exchange, Layout
from feinv.core.matrix import Matrix, narrowed
from feinv.core.operator import Action, Operator
from feinv.core.parallel import anywhere, largest, total
from feinv.core.random import Random
from feinv.core.solver import preconditioner_for
from feinv.core.space import Space
from feinv.inference.image import identity_columns
from feinv.inference.minimise.contact import Contact
from feinv.inference.minimise.curvature import Approximation, Curvature, Weights

type Solve = Callable[[Block, float], Block]
"""Takes a right-hand side, and the share of the solution's energy that may be missed."""

type Extras = Sequence[tuple[Curvature, Weights]]

_MOST_STEPS = 1000
_MOST_STIFFNESS = 1e11


class Quadratic:
    """½ θᵀ P θ, the Gaussian part of a prior, with the forms of P that outlast a Newton step."""

    def __init__(self, space: Space, gaussian: GaussianMeasure | None) -> None:
        self.space, self._gaussian = space, gaussian
        self.apply: Action = gaussian.precision if gaussian else np.zeros_like
        self.covariance = gaussian.covariance if gaussian and is_proper(gaussian) else None
        self.pinned = gaussian.pinned if gaussian else space.zeros() > 0

    @cached_property
    def dense(self) -> np.ndarray:
        return self.space.gather(self.apply(identity_columns(self.space, range(self.space.size))))

    @cached_property
    def is_stiff(self) -> bool:
        """Whether rounding the entries of `dense` would swamp the prior's softest directions.

        That happens to smooth fields on small cells. The measure is Σ Pᵢᵢ Cᵢᵢ, from a few probes.
        """
        if self.covariance is None:
            return False
        sizes = np.sqrt(np.abs(self.dense.diagonal()))[self.space.owned, None]
        probes = sizes * Random("stiffness").normal(self.space.keys, range(8))
        return bool(self.space.dots(probes, self.covariance(probes)).mean() > _MOST_STIFFNESS)

    @cached_property
    def rows(self) -> sparse.csr_array:
        """This rank's rows of a sparse matrix near P."""
        if self._gaussian is None:
            return sparse.csr_array((self.space.local_size, self.space.size))
        return self._gaussian.sparse_precision().owned_rows()


def hessian_for(
    prior: Quadratic,
    jacobian: Operator,
    noise: GaussianMeasure | None,
    others: Sequence[Curvature],
    *,
    is_linear: bool,
) -> "Hessian":
    """The faster form of P + Jᵀ N⁻¹ J, given the operators of the `others`, terms to be added."""
    n, m = jacobian.domain.size, jacobian.codomain.size
    if not all(other.is_local for other in others):
        most = 3000
    else:
        most = 300 if prior.covariance and 2 * m < n else 1200
    curvature = Curvature(jacobian, False, prior.covariance)
    if n <= most and n * m <= 2e8 and not prior.is_stiff:
        return DenseHessian(prior, curvature, noise)
    # Under other terms a model is too dear to solve twice, and so has to be exact.
    data = curvature.approximate(noise, is_reused=is_linear and not others) if noise else None
    return SparseHessian(prior, curvature, noise, data, is_exact=bool(others))


class Hessian(ABC):
    """P + Jᵀ N⁻¹ J, or P alone if the noise is not Gaussian. All methods are collective."""

    def __init__(self, prior: Quadratic, jacobian: Curvature, noise: GaussianMeasure | None):
        self.space, self.prior, self.jacobian, self.noise = prior.space, prior, jacobian, noise

    @abstractmethod
    def apply(self, block: Block) -> Block: ...

    @abstractmethod
    def diagonal(self, extras: Extras = ()) -> Block:
        """An estimate, of the right units."""

    @abstractmethod
    def solver(self, free: Block, extras: Extras = ()) -> Solve:
        """Solves with the extra terms added, for the unknowns where `free`; the rest are zero."""

    def contact(self) -> Contact | None:
        """Help with bounds, where the unknowns are many and the prior couples them."""
        return None


class DenseHessian(Hessian):
    """For few unknowns: every rank sums over its own data, and all factorise the result."""

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self.prior.dense + (self.jacobian.gram(self.noise) if self.noise else 0)

    def _with(self, extras: Extras) -> np.ndarray:
        return sum((term.gram(weights) for term, weights in extras), self._matrix)

    def apply(self, block: Block) -> Block:
        return self._matrix[self.space.owned] @ self.space.gather(block)

    def diagonal(self, extras: Extras = ()) -> Block:
        return self._with(extras).diagonal()[self.space.owned, None]

    def solver(self, free: Block, extras: Extras = ()) -> Solve:
        matrix = self._with(extras)
        kept = self.space.gather(free)[:, 0] & (matrix.diagonal() > 0)
        invert = _dense_inverse(matrix[np.ix_(kept, kept)])

        def solve(block: Block, _: float) -> Block:
            whole = np.zeros((self.space.size, 1))
            whole[kept] = invert(self.space.gather(block)[kept])
            return whole[self.space.owned]

        return solve


class SparseHessian(Hessian):
    """Conjugate gradients, preconditioned by a sparse factor with a low-rank update.

    Unless `is_exact`, a complete low-rank form of the `data` term stands in for it, and products
    need no forward model; the next Gauss-Newton step makes up for the little that it leaves out.
    """

    def __init__(
        self,
        prior: Quadratic,
        jacobian: Curvature,
        noise: GaussianMeasure | None,
        data: Approximation | None,
        *,
        is_exact: bool,
    ) -> None:
        super().__init__(prior, jacobian, noise)
        self._data = data or Approximation(self.space.zeros(0), self.space.zeros())
        self._uses_factor = self._data.is_complete and not is_exact
        self._last: tuple[Block, Action] | None = None

    def apply(self, block: Block) -> Block:
        result, factor = self.prior.apply(block), self._data.factor
        if self._uses_factor:
            return result + factor @ self.space.pair(factor, block)
        return result + self.jacobian.product(self.noise, block) if self.noise else result

    def diagonal(self, extras: Extras = ()) -> Block:
        rows, factor, remainder = self._parts(extras)
        return self._diagonal(rows) + row_squares(factor) + remainder

    def solver(self, free: Block, extras: Extras = ()) -> Solve:
        if extras:
            self._last = None  # so that two factors are never held
        precondition = self._preconditioner(free, extras) if extras else self._kept(free)

        def apply(block: Block) -> Block:
            added = (term.product(weights, block) for term, weights in extras)
            return free * sum(added, self.apply(block))

        return lambda block, missed: _descend(self.space, apply, precondition, free * block, missed)

    def _kept(self, free: Block) -> Action:
        """The preconditioner without extra terms, which lasts while the free unknowns stay."""
        if self._last is None or anywhere(self.space.comm, free != self._last[0]):
            self._last = None
            self._last = free, self._preconditioner(free, ())
        return self._last[1]

    def contact(self) -> Contact | None:
        space, (rows, factor, remainder) = self.space, self._parts(())
        if not anywhere(space.comm, np.diff(rows.indptr) > 1):
            return None
        # Doubled, since lumping the mass has made the prior too soft on fine scales.
        matrix = Matrix(space, space, 2 * rows)
        return Contact(space, matrix + Matrix.from_diagonal(space, remainder), factor, self._kept)

    def _preconditioner(self, free: Block, extras: Extras) -> Action:
        covariance, data = self.prior.covariance, self._data
        is_plain = not anywhere(self.space.comm, (free == self.prior.pinned) | (data.remainder > 0))
        if covariance and is_plain and not extras:
            return _updated(self.space, covariance, data.factor)
        return self._factorised(free[:, 0], *self._parts(extras))

    def _parts(self, extras: Extras) -> tuple[sparse.csr_array, Block, Block]:
        parts = [self._data, *(term.approximate(weights) for term, weights in extras)]
        rows = self.prior.rows
        if local := [part.matrix for part in parts if part.matrix is not None]:
            rows = sum((matrix.owned_rows() for matrix in local), rows)
        factor = np.hstack([part.factor[:, : part.leading] for part in parts])
        return rows, factor, sum((part.remainder for part in parts), self.space.zeros())

    def _diagonal(self, rows: sparse.csr_array) -> Block:
        return rows.diagonal(self.space.owned.start)[:, None]

    def _factorised(
        self, free: np.ndarray, rows: sparse.csr_array, factor: Block, remainder: Block
    ) -> Action:
        # The shifts keep the sparse part definite, and the update clear of rounding.
        own, factor = self._diagonal(rows)[free], factor[free]
        shift = remainder[free] + 1e-14 * (own + self.space.size * row_squares(factor))
        shift[shift == 0] = largest(self.space.comm, np.append(shift, 1e-300))  # nothing sees these
        layout = Layout(self.space.comm, len(shift))
        if not layout.size:
            return np.zeros_like
        numbers, rows = narrowed(rows[free], self.space)
        renumbered = np.where(free, layout.owned.start + np.cumsum(free) - 1, -1)
        renumbered = Exchange(self.space, numbers).fetch(renumbered[:, None])[:, 0]
        block = rows[:, renumbered >= 0].tocoo()
        i, j = block.row + layout.owned.start, renumbered[renumbered >= 0][block.col]
        if anywhere(layout.comm, i != j):
            places = (np.append(k, layout.indices) for k in (i, j))
            matrix = Matrix.from_entries(layout, layout, np.append(block.data, shift), *places)
            is_loose = anywhere(layout.comm, self._data.remainder) and not self.prior.covariance
            invert = preconditioner_for(matrix, "hessian", is_loose=is_loose)
        else:
            invert = partial(np.multiply, 1 / (own + shift))
        invert = _updated(layout, invert, factor)

        def precondition(block: Block) -> Block:
            result = np.zeros_like(block)
            result[free] = invert(block[free])
            return result

        return precondition


def _dense_inverse(matrix: np.ndarray) -> Action:
    """For a positive diagonal; shifted by as little as makes it definite in spite of rounding."""
    scale = matrix.diagonal()[:, None] ** -0.5
    balanced, shift = scale * matrix * scale.T, 1e-15
    while shift < 1:
        np.fill_diagonal(balanced, 1 + shift)
        try:
            factor = linalg.cho_factor(balanced, lower=True, check_finite=False)
        except linalg.LinAlgError:
            shift *= 10
        else:
            return lambda block: scale * linalg.cho_solve(factor, scale * block, check_finite=False)
    raise ConvergenceError("The Hessian of the cost is not positive, or not finite.")


def _updated(layout: Layout, invert: Action, factor: Block) -> Action:
    """(A + U Uᵀ)⁻¹ from A⁻¹ and U, by Woodbury's identity."""
    if not factor.shape[1]:
        return invert
    solved = invert(factor)
    small = _dense_inverse(np.eye(factor.shape[1]) + total(layout.comm, factor.T @ solved))
    return lambda block: invert(block) - solved @ small(total(layout.comm, solved.T @ block))


def _descend(
    space: Space, apply: Action, precondition: Action, residual: Block, missed: float
) -> Block:
    """Conjugate gradients, ended once a step gains little energy (Nash and Sofer, 1990).

    Unlike a test on the residual, that needs no good preconditioner; and every iterate descends,
    so the last is of use even where the system is singular.
    """
    solution, direction = np.zeros_like(residual), np.zeros_like(residual)
    energy, previous = 0.0, np.inf
    for step in range(1, _MOST_STEPS + 1):
        smoothed = precondition(residual)
        size = space.dots(residual, smoothed)[0]
        if not size > 1e-6 * missed * energy:
            break
        direction = smoothed + size / previous * direction
        image = apply(direction)
        if not (curvature := space.dots(image, direction)[0]) > 0:
            break
        length, previous = size / curvature, size
        solution += length * direction
        residual = residual - length * image
        energy += length * size
        if step * length * size <= missed * energy:
            break
    return solution
