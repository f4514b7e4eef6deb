from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import P2, assert_adjoint, interval
from test_pde import ZERO, assert_second_order, left, right
from ufl import dx, exp, grad, inner

import feinv
from feinv.core.random import Random
from feinv.core.reversal import backwards

GRID = np.linspace(0, 0.2, 7)


def heat(u, u_t, m, v, t):
    return (u_t * v + inner(grad(u), grad(v))) * dx


def nonlinear(u, u_t, m, v, t):
    return ((1 + u**2) * u_t * v + exp(m * u) * inner(grad(u), grad(v)) + (u.dx(0) - t) * v) * dx


def test_an_initial_sine_decays_to_second_order():
    V, errors = interval(40, P2), []
    for steps in 5, 10:
        grid = np.linspace(0, 0.1, steps + 1)
        model = feinv.TransientPDE(heat, V, V, ZERO, grid=grid, initial="unknown")
        middle = feinv.evaluate(model(lambda x: np.sin(np.pi * x[0])), [0.5])[0]
        errors.append(middle - np.exp(-0.1 * np.pi**2))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)
    assert abs(errors[1]) < 2e-4
    assert_adjoint(model)


def test_a_boundary_history_is_second_order_on_uneven_steps():
    """The solution is exp(t + x)."""
    V, T, errors = interval(40, P2), interval(40, P2), []
    bcs = [feinv.Dirichlet("unknown", left), feinv.Dirichlet(lambda x, t: np.exp(t + x[0]), right)]
    for steps in 12, 24:
        model = feinv.PointValues(V, [0.3, 0.6]) @ feinv.TransientPDE(
            heat,
            V,
            T,
            bcs,
            grid=np.linspace(0, 1, steps + 1) ** 2,
            times=[1.0, 0.25],
            initial=lambda x: np.exp(x[0]),
            history=True,
        )
        errors.append(model(lambda t: np.exp(t[0])) - np.exp([1.3, 1.6, 0.55, 0.85]))
    assert (errors[0] / errors[1] > 3.4).all()
    assert np.abs(errors[1]).max() < 1e-3


@pytest.mark.ranks(3)
def test_sensors_between_steps_and_during_the_run():
    """The solution is t + x²/2, which the steps and the interpolation both hold exactly."""
    V, times = interval(40, P2), np.array([0.2, 0.0, 0.051, 0.051, 0.06])
    bcs = [feinv.Dirichlet(lambda x, t: t + x[0] ** 2 / 2)]
    model = feinv.TransientPDE(
        heat,
        V,
        V,
        bcs,
        grid=GRID,
        times=times,
        initial="unknown",
        observe=feinv.PointValues(V, [0.2, 0.4]),
    )
    expected = (times[:, None] + [0.02, 0.08]).ravel()
    assert model(lambda x: x[0] ** 2 / 2) == pytest.approx(expected)
    assert_adjoint(model.linearise(model.domain.zeros())[1])


def test_a_nonlinear_run_has_exact_derivatives_with_any_memory():
    V, images = interval(6), []
    bcs = [feinv.Dirichlet("unknown", left)]
    for memory in 5e8, 0:
        model = feinv.PointValues(V, [0.2, 0.7]) @ feinv.TransientPDE(
            nonlinear, V, V, bcs, grid=GRID, times=[0.05, 0.2], initial="unknown", memory=memory
        )
        assert_second_order(model)
        derivative = model.linearise(model.domain.zeros() + 0.5)[1]
        images.append(derivative.apply_transpose(Random("y").normal(model.codomain.keys, [0, 1])))
    assert images[0] == pytest.approx(images[1], rel=1e-12)


@pytest.mark.ranks(3)
def test_a_history_in_the_residual_has_exact_derivatives():
    V, T = interval(6), interval(5, ends=(0, 0.2))
    assert_second_order(
        feinv.TransientPDE(nonlinear, V, T, grid=GRID, initial=lambda x: x[0], history=True)
    )


@given(steps=st.integers(1, 300), slots=st.integers(1, 12))
def test_checkpointing_repeats_few_steps_and_holds_few_states(steps, slots):
    taken, alive = np.zeros(steps), set()

    class State:
        def __init__(self, n):
            self.n = n
            alive.add(id(self))
            assert len(alive) <= slots + 4

        def __del__(self):
            alive.remove(id(self))

    def advance(n, state):
        taken[n] += 1
        return State(state.n + 1)

    visited = [(n, state.n) for n, state in backwards(advance, State(0), steps, slots)]
    assert visited == [(n, n) for n in reversed(range(steps))]
    assert taken.max() <= next(r for r in range(steps + 1) if comb(slots + r, r) >= steps)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"times": [0.1, 0.3]}, "time 0.3 lies outside the run"),
        ({"times": -0.1}, "outside the run"),
        ({"grid": [0, 1, 1]}, "rising"),
        ({"initial": 0.0}, "does not involve the unknown"),
        ({"grid": [0, 2], "history": True}, "must cover the run"),
        ({"residual": lambda u, u_t, m, v, t: (u - m) * v * dx}, "does not involve u_t"),
    ],
)
def test_bad_input_is_refused(options, cause):
    V = interval(6, P2)
    good = {"residual": heat, "state": V, "parameter": V, "grid": GRID, "initial": "unknown"}
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.TransientPDE(**good | options)
