"""Maps between spaces, linear or not, and their compositions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.matrix import Matrix
from feinv.core.space import Concatenation, Product, Space

type Action = Callable[[Block], Block]
"""A linear map of blocks. It never changes its argument, but may return it."""


class Map(ABC):
    """A differentiable map from `domain` to `codomain`. All methods are collective."""

    is_high_rank = False
    """A hint for optimisers: the data inform thousands of directions, and products are cheap."""

    def __init__(self, domain: Space, codomain: Space) -> None:
        self.domain, self.codomain = domain, codomain

    @abstractmethod
    def apply(self, block: Block) -> Block:
        """The image of each column."""

    @abstractmethod
    def linearise(self, point: Block) -> tuple[Block, "Operator"]:
        """The image of one column, and the derivative there."""

    def stages(self, start: Block) -> list["Map"]:
        """Smoother maps that lead up to this one, for an optimiser that sets out from `start`."""
        return []

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self.domain} to {self.codomain}>"

    def __call__(self, x: Any) -> Any:
        return self.codomain.write(self.apply(self.domain.read(x, "x")))

    def __matmul__(self, inner: "Map") -> "Map":
        if not isinstance(inner, Map):
            kind = type(inner).__name__
            raise InputError(f"A @ B composes two operators; got a {kind}. To apply A, call A(x).")
        outer = self
        parts = inner.codomain.parts if isinstance(inner.codomain, Product) else ()
        if isinstance(self, Operator) and parts and all(part == self.domain for part in parts):
            outer = side_by_side([self] * len(parts))  # such as sensors at several times
        if isinstance(outer.domain, Product) and outer.domain.parts[0] == inner.codomain:
            inner = _on_first_part(inner, outer.domain)  # the rest are nuisance parameters
        outer.domain.require(inner.codomain, "In A @ B, B must map into the space of A")
        if isinstance(outer, Operator) and isinstance(inner, Operator):
            return outer.after(inner)
        return _Chain(outer, inner)


class Operator(Map):
    """A linear map, applied to many columns at once."""

    @abstractmethod
    def apply_transpose(self, block: Block) -> Block:
        """The transpose of the matrix of `apply`: from dual to dual blocks."""

    def apply_adjoint(self, block: Block) -> Block:
        """The adjoint in the spaces' inner products: from primal to primal blocks."""
        return self.domain.to_primal(self.apply_transpose(self.codomain.to_dual(block)))

    def adjoint(self, y: Any) -> Any:
        """A* y, where ⟨A x, y⟩ = ⟨x, A* y⟩ in L² for fields and the dot product for arrays."""
        return self.domain.write(self.apply_adjoint(self.codomain.read(y, "y")))

    def linearise(self, point: Block) -> tuple[Block, "Operator"]:
        return self.apply(point), self

    def after(self, inner: "Operator") -> "Operator":
        return Linear(
            inner.domain,
            self.codomain,
            lambda block: self.apply(inner.apply(block)),
            lambda block: inner.apply_transpose(self.apply_transpose(block)),
        )


class Linear(Operator):
    """The operator with the given action and transposed action."""

    def __init__(self, domain: Space, codomain: Space, action: Action, transposed: Action) -> None:
        super().__init__(domain, codomain)
        self._action, self._transposed = action, transposed

    def apply(self, block: Block) -> Block:
        return self._action(block)

    def apply_transpose(self, block: Block) -> Block:
        return self._transposed(block)


class SparseOperator(Linear):
    """The operator of a sparse matrix."""

    def __init__(self, domain: Space, codomain: Space, matrix: Matrix) -> None:
        super().__init__(domain, codomain, matrix.apply, matrix.apply_transpose)
        self.matrix = matrix


class Diagonal(Linear):
    """Multiplies each coefficient by its entry of `factors`."""

    def __init__(self, space: Space, factors: Block) -> None:
        multiply = partial(np.multiply, factors)
        super().__init__(space, space, multiply, multiply)
        self.factors = factors


class _Chain(Map):
    def __init__(self, outer: Map, inner: Map) -> None:
        super().__init__(inner.domain, outer.codomain)
        self.outer, self.inner, self.is_high_rank = outer, inner, outer.is_high_rank

    def apply(self, block: Block) -> Block:
        return self.outer.apply(self.inner.apply(block))

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        middle, inner = self.inner.linearise(point)
        value, outer = self.outer.linearise(middle)
        return value, outer.after(inner)

    def stages(self, start: Block) -> list[Map]:
        stages = [self.outer @ stage for stage in self.inner.stages(start)]
        if not isinstance(self.outer, Operator):
            stages += [stage @ self.inner for stage in self.outer.stages(self.inner.apply(start))]
        return stages


class _OnFirstPart(Map):
    """A map of the first part of a product, which passes on the other parts."""

    domain: Product
    codomain: Product

    def __init__(self, first: Map, codomain: Product) -> None:
        super().__init__(Product([first.domain, *codomain.parts[1:]]), codomain)
        self.first = first

    def apply(self, block: Block) -> Block:
        return self.domain.each(lambda i, x: x if i else self.first.apply(x), block)

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        head, *rest = self.domain.split(point)
        value, derivative = self.first.linearise(head)
        return np.vstack([value, *rest]), _on_first_part(derivative, self.codomain)

    def stages(self, start: Block) -> list[Map]:
        stages = self.first.stages(self.domain.split(start)[0])
        return [_OnFirstPart(stage, self.codomain) for stage in stages]


def _on_first_part(first: Map, codomain: Product) -> Any:
    whole = _OnFirstPart(first, codomain)
    if not isinstance(first, Operator):
        return whole

    def transposed(block: Block) -> Block:
        return codomain.each(lambda i, y: y if i else first.apply_transpose(y), block)

    return Linear(whole.domain, codomain, whole.apply, transposed)


def side_by_side(operators: Sequence[Operator]) -> Operator:
    """Each operator on its own part of a product; arrays that come out are joined into one."""
    domain = Product([operator.domain for operator in operators])
    codomain = Product([operator.codomain for operator in operators])
    return flattening(codomain).after(
        Linear(
            domain,
            codomain,
            lambda block: domain.each(lambda i, x: operators[i].apply(x), block),
            lambda block: codomain.each(lambda i, y: operators[i].apply_transpose(y), block),
        )
    )


def flattening(product: Product) -> Operator:
    """Joins a tuple of arrays end to end. A tuple that holds a field stays as it is."""
    if not product.is_euclidean:
        return Linear(product, product, np.asarray, np.asarray)
    concatenation = Concatenation(product)
    return Linear(product, concatenation.flat, concatenation.join, concatenation.split)
