"""Spaces: who owns which coefficient, the inner product, and users' view of a vector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from mpi4py import MPI

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block, Exchange, Layout, even_share
from feinv.core.matrix import Matrix
from feinv.core.parallel import anywhere, together, total
from feinv.core.random import Random, scramble


class Space(Layout, ABC):
    """A Hilbert space of coefficient vectors, with the inner product xᵀ M y.

    A block is either *primal*, the coefficients of elements, or *dual*, the coefficients of linear
    functionals such as M x or a gradient. A dual and a primal block pair without M. Algorithms
    work with transposes and duals, so that M⁻¹ is rarely needed. All methods are collective.
    """

    keys: np.ndarray
    """A 64-bit name for each owned row that does not depend on the number of ranks."""

    is_euclidean = False

    @cached_property
    def mass(self) -> Matrix:
        """M."""
        return Matrix.from_diagonal(self.bare(), 1.0)

    @abstractmethod
    def to_dual(self, block: Block) -> Block:
        """M times the block."""

    @abstractmethod
    def to_primal(self, block: Block) -> Block:
        """M⁻¹ times the block."""

    @abstractmethod
    def white_noise(self, random: Random, draws: Sequence[int]) -> Block:
        """Dual draws with covariance M."""

    @abstractmethod
    def read(self, value: Any, name: str) -> Block:
        """A user's element as a new, finite block of one column; errors call it `name`."""

    @abstractmethod
    def write(self, column: Block) -> Any:
        """A block of one column as users see it."""

    def pair(self, dual: Block, primal: Block) -> np.ndarray:
        """The matrix of each dual column applied to each primal column."""
        return total(self.comm, dual.T @ primal)

    def dots(self, dual: Block, primal: Block) -> np.ndarray:
        """The diagonal of `pair`."""
        return total(self.comm, np.einsum("ij,ij->j", dual, primal))

    def norms(self, block: Block) -> np.ndarray:
        return np.sqrt(self.dots(self.to_dual(block), block))

    def require(self, other: "Space", what: str) -> None:
        """Raise unless blocks of `other` are blocks of this space."""
        if self != other:
            raise InputError(f"{what}: expected {self}, but got {other}.")


class Euclidean(Space):
    """Rᵐ, shared evenly among the ranks. Users see whole arrays, the same on every rank."""

    is_euclidean = True

    def __init__(self, size: int, comm: MPI.Intracomm = MPI.COMM_WORLD) -> None:
        super().__init__(comm, even_share(comm, size))
        self.keys = scramble(self.indices.astype(np.uint64))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Euclidean) and (self.size, self.comm) == (other.size, other.comm)

    def __repr__(self) -> str:
        return f"arrays of {self.size} numbers"

    def to_dual(self, block: Block) -> Block:
        return block

    def to_primal(self, block: Block) -> Block:
        return block

    def white_noise(self, random: Random, draws: Sequence[int]) -> Block:
        return random.normal(self.keys, draws)

    def read(self, value: Any, name: str) -> Block:
        array = same_everywhere(self.comm, name, value)
        if array.shape not in ((), (self.size,)):
            raise InputError(
                f"{name} must be a 1D array of {self.size} numbers; got shape {array.shape}."
            )
        return np.broadcast_to(array, self.size)[self.owned, None].copy()

    def write(self, column: Block) -> np.ndarray:
        return self.gather(column)[:, 0]


class Product(Space):
    """Tuples with an element of each part. A rank's rows are its rows of each part in turn."""

    def __init__(self, parts: Sequence[Space]) -> None:
        super().__init__(parts[0].comm, sum(part.local_size for part in parts))
        self.parts = tuple(parts)
        self.is_euclidean = all(part.is_euclidean for part in parts)

    @cached_property
    def keys(self) -> np.ndarray:  # type: ignore[override]
        return np.concatenate([scramble(p.keys + np.uint64(i)) for i, p in enumerate(self.parts)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Product) and self.parts == other.parts

    def __repr__(self) -> str:
        return f"lists of {len(self.parts)} parts, the first in {self.parts[0]}"

    def split(self, block: Block) -> list[Block]:
        return np.split(block, np.cumsum([part.local_size for part in self.parts])[:-1])

    def each(self, task: Callable[[int, Block], Block], block: Block) -> Block:
        """Join the results of ``task(index, piece)`` for each part's piece of the block."""
        return np.vstack([task(i, piece) for i, piece in enumerate(self.split(block))])

    @cached_property
    def mass(self) -> Matrix:
        return self.block_diagonal([part.mass for part in self.parts])

    def block_diagonal(self, matrices: Sequence[Matrix]) -> Matrix:
        """The matrix that has a square matrix for each part on its diagonal."""
        entries, starts = [], self.starts[:-1].copy()
        for part, matrix in zip(self.parts, matrices, strict=True):
            local = matrix.part
            places = np.array([local.row, local.col])
            owners = np.searchsorted(part.starts, places, side="right") - 1
            entries.append((local.data, *(places + (starts - part.starts[:-1])[owners])))
            starts += part.counts
        rows = self.bare()
        return Matrix.from_entries(rows, rows, *map(np.concatenate, zip(*entries, strict=True)))

    def to_dual(self, block: Block) -> Block:
        return self.each(lambda i, piece: self.parts[i].to_dual(piece), block)

    def to_primal(self, block: Block) -> Block:
        return self.each(lambda i, piece: self.parts[i].to_primal(piece), block)

    def white_noise(self, random: Random, draws: Sequence[int]) -> Block:
        return np.vstack([p.white_noise(random.child(i), draws) for i, p in enumerate(self.parts)])

    def read(self, value: Any, name: str) -> Block:
        if not isinstance(value, list | tuple):
            value = [value] * len(self.parts)
        if len(value) != len(self.parts):
            raise InputError(f"{name} must be a list of {len(self.parts)} parts; got {len(value)}.")
        return np.vstack([p.read(value[i], f"{name}[{i}]") for i, p in enumerate(self.parts)])

    def write(self, column: Block) -> list[Any]:
        return [p.write(piece) for p, piece in zip(self.parts, self.split(column), strict=True)]


class Concatenation:
    """Moves blocks between a product of Euclidean spaces and `flat`, its parts end to end."""

    def __init__(self, product: Product) -> None:
        self.flat = Euclidean(product.size, product.comm)
        starts = np.cumsum([0] + [part.size for part in product.parts])
        rows = [
            start + part.indices for start, part in zip(starts[:-1], product.parts, strict=True)
        ]
        exchange = Exchange(self.flat, np.concatenate(rows))
        self.join, self.split = exchange.add, exchange.fetch


def same_everywhere(comm: MPI.Intracomm, name: str, value: Any) -> np.ndarray:
    """A finite array that every rank passes, as rank 0 has it. Collective."""
    with together(comm, f"Reading {name}"):
        array = checks.finite_array(name, value)
    first = comm.bcast(array)
    rounding = 1e-9 * np.abs(first).max(initial=0)
    if anywhere(
        comm, array.shape != first.shape or np.abs(array - first).max(initial=0) > rounding
    ):
        raise InputError(
            f"{name} differs between ranks. Pass the same whole array on each; "
            "if it is random, seed its generator."
        )
    return first
