"""Formulas in problem files. They are parsed into NumPy calls, and never run as Python."""

import ast
import difflib
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from scipy import special

from feinv.core.errors import InputError

type Scope = Mapping[str, Any]
type _Term = Callable[[Scope], Any]

_LONGEST = 1000
CONSTANTS = {"pi": np.pi, "e": np.e}
_UNARY = "abs sqrt exp expm1 log log10 log1p sin cos tan asin acos atan sinh cosh tanh sign floor"
FUNCTIONS: dict[str, tuple[Callable, int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY.split()},
    **{name: (getattr(special, name), 1) for name in ("erf", "erfc", "gamma", "j0", "j1", "sinc")},
    "atan2": (np.atan2, 2),
    "hypot": (np.hypot, 2),
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
    "where": (np.where, 3),
}
"""Each with its number of arguments."""

_OPERATORS: dict[type, Callable] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}


class Formula:
    """Arithmetic on the `variables` and `constants`; errors call it `name`.

    All numbers are floats, so no power takes long; a comparison gives 0 or 1.
    """

    def __init__(
        self, name: str, text: str, variables: Collection[str], constants: Scope | None = None
    ) -> None:
        self._name, self._variables = name, variables
        self._constants = {**CONSTANTS, **(constants or {})}
        self.used: list[str] = []
        if len(text) > _LONGEST:
            raise InputError(f"{name}: a formula may have {_LONGEST} characters; got {len(text)}.")
        try:
            source = " ".join(text.replace("^", "**").replace("−", "-").split())
            self._term = self._compile(ast.parse(source, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise InputError(
                f"{name}: cannot read the formula {text!r}. Write it like 2*exp(-x^2)."
            ) from None

    def __call__(self, scope: Scope) -> Any:
        with np.errstate(all="ignore"):  # where() has two branches; callers refuse what is left
            return self._term(scope)

    def _compile(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(int(value) | float(value)):
                number = float(value)
                return lambda _: number
            case ast.Name() | ast.Subscript(ast.Name(), ast.Constant(int())):
                return self._look_up(ast.unparse(node))
            case ast.UnaryOp(op, a) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], a)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], a, b)
            case ast.Compare(a, [op, *others], [b, *rest]) if others:  # 0 < x < 1
                pair = ast.Compare(a, [op], [b]), ast.Compare(b, others, rest)
                return self._apply(np.logical_and, *pair)
            case ast.BoolOp(op, parts):
                return self._apply(lambda *v: functools.reduce(_OPERATORS[type(op)], v), *parts)
            case ast.Call(ast.Name(name), arguments, []):
                if name not in FUNCTIONS:
                    raise self._unknown("function", name, FUNCTIONS)
                function, count = FUNCTIONS[name]
                if len(arguments) != count:
                    raise InputError(f"{self._name}: {name} takes {count} argument(s).")
                return self._apply(function, *arguments)
        raise InputError(
            f"{self._name}: {ast.unparse(node)!r} is not mathematics. A formula has numbers, "
            "variables, + - * / ^, comparisons and functions such as exp(x)."
        )

    def _apply(self, function: Callable, *arguments: ast.expr) -> _Term:
        terms = [self._compile(argument) for argument in arguments]
        return lambda scope: function(*[term(scope) for term in terms]) + 0.0  # no booleans

    def _look_up(self, name: str) -> _Term:
        if name in self._variables:
            self.used += [] if name in self.used else [name]
            return lambda scope: scope[name]
        if name not in self._constants:
            raise self._unknown("name", name, [*self._variables, *self._constants])
        value = self._constants[name]
        return lambda _: value

    def _unknown(self, kind: str, name: str, known: Collection[str]) -> InputError:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It knows {', '.join(known)}."
        return InputError(f"{self._name}: the formula has no {kind} {name!r}. {hint}")


def field(name: str, text: str, dim: int, constants: Scope) -> Callable[[np.ndarray], np.ndarray]:
    """A function of the place, in x, y and z."""
    formula = Formula(name, text, list("xyz"[:dim]), constants)
    return lambda x: formula(dict(zip("xyz", x, strict=False))) + np.zeros(x.shape[1:])


def kernel(name: str, text: str, dims: tuple[int, int], constants: Scope) -> Callable:
    """A function of t[0], t[1], ..., s[0], ... and their distance r; in 1D also of t and s."""
    parts = {f"{p}[{axis}]": (i, axis) for i, p in enumerate("ts") for axis in range(dims[i])}
    parts |= {p: (i, 0) for i, p in enumerate("ts") if dims[i] == 1}
    formula = Formula(name, text, [*parts, "r"], constants)

    def call(*pair: np.ndarray) -> np.ndarray:
        scope = {key: pair[i][axis] for key, (i, axis) in parts.items()}
        if "r" in formula.used:
            scope["r"] = np.linalg.norm(pair[0] - pair[1], axis=0)
        return formula(scope)

    return call
