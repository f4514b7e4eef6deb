import dense
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from support import DG0, P1, P2, assert_adjoint, cube, interval, nodal, square

import feinv

pytestmark = pytest.mark.ranks(3)


def sine(x):
    return np.sin(np.pi * x[0])


def test_a_sine_decays_at_its_rate():
    final = feinv.Heat(interval(400), 0.1)(sine)
    assert feinv.evaluate(final, [0.5]) == pytest.approx(0.37271, abs=1e-5)


@pytest.mark.parametrize("time", [1e-7, 1.0, 20.0])
def test_short_and_long_times_are_accurate_relative_to_what_is_left(time):
    final = feinv.Heat(interval(300, P2), time)(sine)
    assert feinv.evaluate(final, [0.5]) == pytest.approx(np.exp(-(np.pi**2) * time), 1e-6, 0)


@given(steps=st.integers(1, 300), time=st.floats(1e-4, 1), seed=st.integers(0, 99))
def test_steps_are_implicit_euler_steps(steps, time, seed):
    x = 1 + 2 * np.linspace(0, 1, 21) ** 2
    start = np.random.default_rng(seed).standard_normal(21)
    mass, stiffness = dense.matrices(x)
    step = np.linalg.solve(mass + time / steps * stiffness, mass)
    heat = feinv.Heat(interval(20, P1, (1, 3), 2), time, boundary="neumann", steps=steps)
    final = nodal(heat(lambda p: np.interp(p[0], x, start)))[1]
    assert final == pytest.approx(np.linalg.matrix_power(step, steps) @ start, abs=1e-7)


def test_the_initial_field_is_projected_onto_the_boundary_condition():
    mass, _ = dense.matrices(np.linspace(0, 1, 9))
    inside = np.linalg.solve(mass[1:-1, 1:-1], mass.sum(axis=1)[1:-1])
    assert nodal(feinv.Heat(interval(8), 0.0)(1.0))[1] == pytest.approx([0, *inside, 0])


def test_second_order_on_a_graded_mesh_with_varying_diffusivity():
    """On (1, e), u = sin(π ln x)/√x is a mode of (x² u′)′ with the rate π² + 1/4."""

    def mode(x):
        return np.sin(np.pi * np.log(x[0])) / np.sqrt(x[0])

    errors = []
    for cells in 20, 40, 80:
        heat = feinv.Heat(interval(cells, P1, (1, np.e), 1.5), 0.05, lambda x: x[0] ** 2)
        x, values = nodal(heat(mode))
        errors.append(np.abs(values - mode(x.T) * np.exp(-0.05 * (np.pi**2 + 0.25))).max())
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    "diffusivity", [np.diag([2.0, 0.5]), lambda x: np.outer([2, 0, 0, 0.5], np.ones(x.shape[1]))]
)
def test_anisotropy(diffusivity):
    heat = feinv.Heat(square(16, P2), 0.01, diffusivity, "neumann")
    final = heat(lambda x: np.cos(np.pi * x[0]) + np.cos(np.pi * x[1]))
    decays = np.exp(-0.01 * np.pi**2 * np.array([2, 0.5]))
    assert feinv.evaluate(final, [(0, 0.5), (0.5, 0)]) == pytest.approx(decays, abs=1e-4)


def test_robin_on_one_face_of_a_cube():
    k = brentq(lambda k: k * np.tan(k) - 3, 0, 1.5)
    options = {"boundary": "robin", "transfer": 3, "where": lambda x: np.isclose(x[0], 1)}
    final = feinv.Heat(cube(4, P2, "hexahedron"), 0.2, **options)(lambda x: np.cos(k * x[0]))
    assert feinv.evaluate(final, [(0, 0.3, 1)]) == pytest.approx(np.exp(-0.2 * k**2), abs=1e-4)


def test_several_times_give_time_major_data():
    V, times, points = (
        interval(200, P2),
        np.array([0.1, 0.0, 1e-4, 0.03]),
        np.array([0.5, 0.2, 0.9]),
    )
    heat = feinv.Heat(V, times)
    expected = np.outer(np.exp(-(np.pi**2) * times), np.sin(np.pi * points))
    assert (feinv.PointValues(V, points) @ heat)(sine) == pytest.approx(expected.ravel())
    assert feinv.evaluate(heat(sine)[3], points) == pytest.approx(expected[3])


@pytest.mark.parametrize("boundary", ["dirichlet", "neumann", "robin"])
def test_adjoint_with_uneven_times(boundary):
    V = square(5)
    heat = feinv.Heat(V, [0.001, 0.004, 0.3], lambda x: 1 + x[0], boundary)
    assert_adjoint(heat)
    assert_adjoint(feinv.PointValues(V, [(0.1, 0.2), (0.7, 0.7)]) @ heat)


def test_a_weight_changes_the_adjoint_but_not_the_physics():
    V = interval(30)
    weighted = feinv.Heat(feinv.L2(V, lambda x: 1 + 5 * x[0]), 0.02)
    assert_adjoint(weighted)
    assert nodal(weighted(sine))[1] == pytest.approx(nodal(feinv.Heat(V, 0.02)(sine))[1])


def test_a_mesh_with_no_inner_node():
    assert not nodal(feinv.Heat(square(1), 0.1)(1.0))[1].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time": -1}, "none negative"),
        ({"time": []}, "list of times"),
        ({"time": np.nan}, "finite"),
        ({"steps": 0}, "steps"),
        ({"boundary": "dirichelt"}, "Did you mean 'dirichlet'"),
        ({"diffusivity": 0}, "diffusivity must be positive"),
        ({"diffusivity": lambda x: x[0] - 0.1}, "diffusivity must be positive"),
        ({"diffusivity": lambda x: x[7]}, "Evaluating diffusivity"),
        ({"diffusivity": [[1, 2], [2, 1]]}, "positive definite"),
        ({"diffusivity": [[1, 0.1], [0, 1]]}, "symmetric"),
        ({"where": lambda x: x[0] > 5}, "no facet"),
    ],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.Heat(square(4), **{"time": 0.1, **options})


def test_wrong_spaces_are_refused():
    with pytest.raises(feinv.FeinvError, match="continuous space"):
        feinv.Heat(square(4, DG0), 0.1)
    with pytest.raises(feinv.FeinvError, match="B must map into the space of A"):
        feinv.PointValues(square(4), [(0.5, 0.5)]) @ feinv.Heat(square(4), 0.1)
