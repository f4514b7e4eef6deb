"""A time-dependent PDE written in UFL, as the map from its unknown to its states."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.layout import Block
from feinv.core.operator import Linear, Map, Operator, flattening
from feinv.core.reversal import backwards
from feinv.core.space import Product
from feinv.fem.dirichlet import Boundary, is_unknown
from feinv.fem.equation import Equation, Sensitivity, weak_form
from feinv.fem.implicit import Implicit, as_list
from feinv.fem.space import Field, as_space
from feinv.fem.timeline import CARRY, Timeline
from feinv.fem.unknown import History, Unknown, interpolation

type Step = list[Sensitivity]
"""The derivatives of the two stages of a time step."""


def TransientPDE(
    residual: Callable[[Any, Any, Any, Any, Any], ufl.Form],
    state: fem.FunctionSpace,
    parameter: fem.FunctionSpace | int,
    bcs: Sequence[Any] = (),
    *,
    grid: Sequence[float],
    times: float | Sequence[float] | None = None,
    initial: Field | str = 0.0,
    history: bool = False,
    observe: Operator | None = None,
    memory: float = 5e8,
) -> Map:
    """The model m ↦ u(times), where ``residual(u, u_t, m, v, t)`` vanishes at each time t.

    Parameters
    ----------
    residual, state, parameter, bcs
        As for `PDE`, for one experiment. `u_t` is ∂u/∂t.
    grid
        The ends of the time steps, such as ``np.linspace(0, 1, 51)``.
    times
        When the state is read: a time, or a list that gives a list of fields, or time-major data
        after sensors. By default the end. Between steps the state is interpolated linearly.
    initial
        The state at the start: a field, or ``"unknown"`` for m.
    history
        If true, `parameter` is a space on an interval of time, and m is its value at t.
    observe
        Sensors to apply during the run. The result is that of ``observe @ model``, but the states
        at `times` are never held together.
    memory
        The bytes, over all ranks, that a linearisation may keep of the run. What does not fit is
        recomputed from checkpoints.

    Notes
    -----
    The steps are those of the L-stable, second-order SDIRK method of two stages. Derivatives are
    exact for the discrete run. Equal steps of a linear, autonomous equation share one
    factorisation.
    """
    timeline, space = Timeline(grid, times), as_space(state)
    unknown = History(parameter, space, timeline.instants) if history else Unknown(parameter, space)
    if observe is None:
        observe = Linear(space, space, np.asarray, np.asarray)
    elif not isinstance(observe, Operator):
        raise InputError(f"observe must be a linear operator; got a {type(observe).__name__}.")
    observe.domain.require(space, "observe must act on the state")
    memory = checks.non_negative("memory", memory)
    run = _Run(residual, state, unknown, as_list(bcs), timeline, initial, observe, memory)
    model = run.simplest()
    return flattening(run.codomain) @ model if isinstance(run.codomain, Product) else model


class _Run(Implicit):
    def __init__(
        self,
        residual: Any,
        state: Any,
        unknown: Unknown,
        bcs: list[Any],
        timeline: Timeline,
        initial: Field,
        observe: Operator,
        memory: float,
    ) -> None:
        readings = observe.codomain
        count = len(timeline.times)
        super().__init__(
            unknown.domain, Product([readings] * count) if timeline.is_list else readings
        )
        self._space = space = as_space(state)
        self._unknown, self._timeline, self._observe = unknown, timeline, observe
        self._memory = memory

        u, base = fem.Function(space.V), fem.Function(space.V)
        self._time, self._rate = fem.Constant(space.mesh, 0.0), fem.Constant(space.mesh, 1.0)
        symbols = {"u": u, "u_t": self._rate * (u - base), "m": unknown.function}
        call, v = "residual(u, u_t, m, v, t)", ufl.TestFunction(space.V)
        form = weak_form(residual, space, call, **symbols, v=v, t=self._time)
        if base not in form.coefficients():
            raise InputError("The residual does not involve u_t; for a steady problem use PDE.")
        inputs = [(unknown.carrier, unknown.function), (space, base)]
        self._equation = Equation(form, (space, u), inputs, Boundary(bcs, space, unknown.carrier))
        self.is_affine = self._equation.is_affine

        is_sought = is_unknown(initial, "initial, as text,")
        self._start = interpolation(unknown.carrier, space) if is_sought else None
        self._initial = space.read(0.0 if is_sought else initial, "initial")
        if not (is_sought or self._equation.uses_unknown):
            raise self.unknown_is_unused()

    def solve(self, point: Block) -> Block:
        m = self._unknown.spread(point)
        return self._read(self._first(m), lambda n, u: self._advance(m, n, u))

    def linearise(self, point: Block) -> tuple[Block, Operator]:
        m, tape = self._unknown.spread(point.copy()), _Tape(self._memory)
        first, count = self._first(m), self._timeline.steps
        value = self._read(first, lambda n, u: self._advance(m, n, u, tape.open()))
        slots = max(int(self._memory / (8 * self._space.size)), count.bit_length())

        def redone(n: int, u: Block) -> tuple[Block, Step]:
            step: Step = []
            return self._advance(m, n, u, step), step

        def forward_steps() -> Iterator[Step]:
            u = first
            for n in range(count):
                u, step = redone(n, u)
                yield step

        def backward_steps() -> Iterator[Step]:
            for n, u in backwards(lambda n, u: self._advance(m, n, u), first, count, slots):
                yield redone(n, u)[1]

        def tangent(block: Block) -> Block:
            return self._tangent(iter(tape.steps or forward_steps()), block)

        def adjoint(block: Block) -> Block:
            duals = self._adjoint(tape.steps[::-1] or backward_steps(), block)
            return self._unknown.collect(duals, block.shape[1])

        return value, Linear(self.domain, self.codomain, tangent, adjoint)

    def _first(self, m: Callable[[int], Block]) -> Block:
        return self._initial if self._start is None else self._start.apply(m(0))

    def _advance(
        self, m: Callable[[int], Block], n: int, u: Block, record: Step | None = None
    ) -> Block:
        """Take step n. Each stage solves the residual with u_t = rate (u − base)."""
        self._rate.value, base, stage = self._timeline.rates[n], u, u
        for instant in 2 * n + 1, 2 * n + 2:
            self._time.value = time = self._timeline.instants[instant]
            stage = self._equation.solve([m(instant), base], stage, time)
            base = u + CARRY * (stage - u)
            if record is not None:
                record.append(self._equation.sensitivity())
        return stage

    def _read(self, u: Block, advance: Callable[[int, Block], Block]) -> Block:
        """Run from u, and gather the readings."""
        timeline = self._timeline
        readings = np.zeros((len(timeline.times), self._observe.codomain.local_size, u.shape[1]))
        for n in range(timeline.steps + 1):
            u = advance(n - 1, u) if n else u
            if n in timeline.shares:
                indices, weights = timeline.shares[n]
                readings[indices] += weights[:, None, None] * self._observe.apply(u)
        return readings.reshape(-1, u.shape[1])

    def _tangent(self, steps: Iterator[Step], block: Block) -> Block:
        m = self._unknown.spread(block)

        def advance(n: int, u: Block) -> Block:
            first, second = next(steps)
            return second.tangent(m(2 * n + 2), u + CARRY * (first.tangent(m(2 * n + 1), u) - u))

        start = self._space.zeros(block.shape[1]) if self._start is None else self._first(m)
        return self._read(start, advance)

    def _adjoint(self, steps: Iterable[Step], block: Block) -> Iterator[tuple[int, Block]]:
        """The transpose of `_tangent`, for the steps in reverse: what falls to each instant."""
        timeline, columns = self._timeline, block.shape[1]
        readings = block.reshape(len(timeline.times), self._observe.codomain.local_size, columns)

        def read_at(n: int) -> Any:
            if n not in timeline.shares:
                return 0
            indices, weights = timeline.shares[n]
            return self._observe.apply_transpose(np.tensordot(weights, readings[indices], 1))

        dual = read_at(timeline.steps)
        for n, (first, second) in zip(range(timeline.steps)[::-1], steps, strict=True):
            late, carried = second.adjoint(dual)
            early, dual = first.adjoint(CARRY * carried)
            dual = dual + (1 - CARRY) * carried + read_at(n)
            if self._equation.uses_unknown:
                yield from [(2 * n + 2, late), (2 * n + 1, early)]
        if self._start is not None:
            yield 0, self._start.apply_transpose(dual)


class _Tape:
    """The derivatives of all steps while they fit in so many bytes, and none once they do not."""

    def __init__(self, memory: float) -> None:
        self.steps: list[Step] = []
        self._left, self._counted = memory, set[int]()

    def open(self) -> Step | None:
        """The record of the next step."""
        for stage in self.steps[-1] if self.steps else ():
            for part in stage.inverse, stage.jacobian, *stage.partials:
                if part is not None and id(part) not in self._counted:
                    self._counted.add(id(part))
                    self._left -= 16 * part.count
        if self._left <= 0:
            self.steps.clear()
            return None
        self.steps.append([])
        return self.steps[-1]
