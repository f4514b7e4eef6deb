"""Users' own models, written with NumPy or SciPy on whole arrays."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from dolfinx import fem
from mpi4py import MPI
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from feinv.core import checks
from feinv.core.errors import ConvergenceError, InputError
from feinv.core.joint import magnitudes
from feinv.core.layout import Block
from feinv.core.operator import Linear, Map, Operator
from feinv.core.parallel import together
from feinv.core.space import Euclidean, Product, Space
from feinv.core.verification import check_adjoint
from feinv.fem.space import as_space

type Function = Callable[..., Any]

_MOST_COLUMNS = 5000
"""Up to so many unknowns, a missing transpose or Jacobian is found column by column."""


def nodes(V: fem.FunctionSpace) -> np.ndarray:
    """The places, (unknowns, gdim), of the values in the arrays that own models get. Collective.

    On one rank their order is that of ``u.x.array``. It changes with the number of ranks.
    """
    space = as_space(V)
    return space.gather(space.coordinates)


class LinearMap(Linear):
    """A linear model on arrays of nodal values.

    Parameters
    ----------
    domain, codomain
        Each a function space, the length of an array, or a list of these; the model sees a list's
        parts end to end.
    action
        An array, a sparse matrix, a SciPy `LinearOperator`, or a function of a 1D array.
    transpose
        For a function: the product with its transposed matrix. It is checked at once, and may be
        left out for up to 5,000 unknowns.
    comm
        The ranks, if neither side has a mesh.
    """

    def __init__(
        self,
        domain: Any,
        codomain: Any,
        action: Any,
        transpose: Function | None = None,
        *,
        comm: MPI.Intracomm = MPI.COMM_WORLD,
    ) -> None:
        X, Y = _spaces(domain, codomain, comm)
        if callable(action) and not isinstance(action, LinearOperator):
            if transpose is None:
                _require_few(X, "transpose")
                action = _by_columns(X.comm, _each(action), np.eye(X.size), Y.size)
            else:
                action = LinearOperator((Y.size, X.size), action, transpose, dtype=float)
        operator = _operator(X, Y, action)
        super().__init__(X, Y, operator.apply, operator.apply_transpose)
        check_adjoint(self, tolerance=1e-5)  # loose enough for single precision


class NonlinearMap(Map):
    """A differentiable model on arrays of nodal values.

    Parameters
    ----------
    domain, codomain
        As for `LinearMap`.
    function
        Takes a 1D array for each part of the domain, and returns a 1D array. Where it returns NaN
        or raises `ConvergenceError`, an optimiser shortens its step.
    jacobian
        Takes the same, and returns the matrix of derivatives as an array, a sparse matrix or a
        `LinearOperator`. For up to 5,000 unknowns, the default is central differences.
    comm
        The ranks, if neither side has a mesh.
    """

    def __init__(
        self,
        domain: Any,
        codomain: Any,
        function: Function,
        jacobian: Function | None = None,
        *,
        comm: MPI.Intracomm = MPI.COMM_WORLD,
    ) -> None:
        super().__init__(*_spaces(domain, codomain, comm))
        if not callable(function) or not (jacobian is None or callable(jacobian)):
            raise InputError("function and jacobian must be functions of NumPy arrays.")
        if jacobian is None:
            _require_few(self.domain, "jacobian")
        cuts = np.cumsum([part.size for part in _parts(self.domain)])[:-1]
        self._function = _each(lambda x: function(*np.split(x, cuts)))
        self._jacobian = jacobian and (lambda x: jacobian(*np.split(x, cuts)))

    def apply(self, block: Block) -> Block:
        return _local(self.codomain, self._images(_whole(self.domain, block)))

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        return self.apply(point), _Derivative(self, point)

    def _images(self, columns: np.ndarray) -> np.ndarray:
        return _by_columns(self.domain.comm, self._function, columns, self.codomain.size)

    def _matrix(self, point: Block) -> Any:
        x = _whole(self.domain, point)
        if self._jacobian:
            with together(self.domain.comm, "Calling jacobian"):
                return self._jacobian(x[:, 0].copy())
        steps = (
            1e-5 * (np.abs(x) + 1e-2 * _whole(self.domain, magnitudes(self.domain, point)))[:, 0]
        )
        return (self._images(x + np.diag(steps)) - self._images(x - np.diag(steps))) / (2 * steps)


class _Derivative(Operator):
    """Made on first use, since a line search looks at many points and keeps one."""

    def __init__(self, model: NonlinearMap, point: Block) -> None:
        super().__init__(model.domain, model.codomain)
        self._model, self._point = model, point

    @cached_property
    def _operator(self) -> Operator:
        return _operator(self.domain, self.codomain, self._model._matrix(self._point))

    def apply(self, block: Block) -> Block:
        return self._operator.apply(block)

    def apply_transpose(self, block: Block) -> Block:
        return self._operator.apply_transpose(block)


def _operator(X: Space, Y: Space, matrix: Any) -> Operator:
    with together(X.comm, "Reading the model's matrix"):
        if not (sparse.issparse(matrix) or isinstance(matrix, LinearOperator)):
            matrix = checks.finite_array("The model's matrix", matrix)
        if matrix.shape != (Y.size, X.size):
            raise InputError(
                f"The model's matrix must have the shape {(Y.size, X.size)}; got {matrix.shape}."
            )
        A = aslinearoperator(matrix)
    forth, back = A.matmat, A.rmatmat
    if isinstance(matrix, LinearOperator):  # its functions may expect 1D arrays
        forth, back = _each(A.matvec), _each(A.rmatvec)
    return Linear(
        X,
        Y,
        lambda block: _local(Y, _by_columns(X.comm, forth, _whole(X, block), Y.size)),
        lambda block: _local(X, _by_columns(X.comm, back, _whole(Y, block), X.size)),
    )


def _each(function: Function) -> Function:
    """A function of one array, applied to each column."""
    return lambda columns: np.stack([np.ravel(function(x.copy())) for x in columns.T], axis=1)


def _by_columns(comm: MPI.Intracomm, task: Function, columns: np.ndarray, rows: int) -> np.ndarray:
    """Each rank does its share of the columns, and all get the results."""
    share = np.array_split(columns, comm.size, axis=1)[comm.rank]
    with together(comm, "Calling the model"), np.errstate(all="ignore"):
        result = task(share) if share.shape[1] else np.zeros((rows, 0))
        if np.iscomplexobj(result) or len(result) != rows:
            raise InputError(
                f"The model must return {rows} real numbers; got {len(result)} of {result.dtype}."
            )
        if not np.isfinite(result := np.asarray(result, dtype=float)).all():
            raise ConvergenceError("The model returned NaN or infinite values.")
    return np.hstack(comm.allgather(result))


def _spaces(domain: Any, codomain: Any, comm: MPI.Intracomm) -> tuple[Space, Space]:
    sides = [side if isinstance(side, list | tuple) else [side] for side in (domain, codomain)]
    fields = {id(V): as_space(V) for side in sides for V in side if not np.isscalar(V)}
    comm = next((space.comm for space in fields.values()), comm)
    X, Y = (
        [fields.get(id(V)) or Euclidean(checks.whole_number("A length", V), comm) for V in side]
        for side in sides
    )
    return Product(X) if len(X) > 1 else X[0], Product(Y) if len(Y) > 1 else Y[0]


def _parts(space: Space) -> tuple[Space, ...]:
    return space.parts if isinstance(space, Product) else (space,)


def _whole(space: Space, block: Block) -> np.ndarray:
    pieces = space.split(block) if isinstance(space, Product) else [block]
    return np.vstack([p.gather(piece) for p, piece in zip(_parts(space), pieces, strict=True)])


def _local(space: Space, whole: np.ndarray) -> Block:
    parts = _parts(space)
    pieces = np.split(whole, np.cumsum([part.size for part in parts])[:-1])
    return np.vstack([piece[p.owned] for p, piece in zip(parts, pieces, strict=True)])


def _require_few(domain: Space, missing: str) -> None:
    if domain.size > _MOST_COLUMNS:
        raise InputError(
            f"A model of {domain.size} unknowns needs its {missing}; "
            f"it can be left out only up to {_MOST_COLUMNS}."
        )
