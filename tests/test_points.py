import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import DG0, P1, P2, WORLD, assert_adjoint, cube, function, interval, square

import feinv

pytestmark = pytest.mark.ranks(3)


def one_triangle(corners, degree=1):
    element = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", degree, shape=(2,)))
    cells = np.arange(len(corners))[None]
    domain = mesh.create_mesh(MPI.COMM_SELF, cells, element, np.array(corners, dtype=float))
    return fem.functionspace(domain, ("Lagrange", degree))


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
def test_a_sensor_in_the_bounding_box_but_outside_the_cell_is_refused(size):
    V = one_triangle(size * np.array([(0, 0), (1, 0), (0, 1)]))
    with pytest.raises(feinv.FeinvError, match=r"index 0.*outside the mesh"):
        feinv.PointValues(V, [(0.9 * size, 0.9 * size)])


def test_every_rank_names_the_sensor_outside():
    with pytest.raises(feinv.FeinvError, match=r"index 1, \(2.0, 2.0\)"):
        feinv.PointValues(square(4), [(0.2, 0.2), (2, 2), (0.8, 0.8)])


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("cells", [1, 4])
def test_values_keep_the_users_order_and_repeats(cells):
    sensors = feinv.PointValues(square(cells), [(0.9, 0.9), (0.1, 0.1), (0.5, 0.2), (0.1, 0.1)])
    assert sensors(lambda x: x[0] + 2 * x[1]) == pytest.approx([2.7, 0.3, 0.9, 0.3])


@pytest.mark.ranks(2, 4)
def test_sensors_on_vertices_count_once():
    vertices = [(i / 4, j / 4) for i in range(5) for j in range(5)]
    assert feinv.PointValues(square(4), vertices)(1.0) == pytest.approx(np.ones(25))


def test_a_discontinuous_field_has_the_same_value_on_facets_on_any_ranks():
    vertices = [(i / 6, j / 6) for i in range(7) for j in range(7)]
    here, alone = (
        feinv.PointValues(square(6, DG0, comm=comm), vertices)(lambda x: x[0] + np.pi * x[1])
        for comm in (WORLD, MPI.COMM_SELF)
    )
    assert here == pytest.approx(alone)


@pytest.mark.parametrize(
    "make",
    [
        lambda: interval(7, P2, grading=2),
        lambda: square(3, P2),
        lambda: square(3, P2, "quadrilateral"),
        lambda: cube(2, P2),
        lambda: cube(2, P2, "hexahedron"),
    ],
)
@given(seed=st.integers(0, 2**32))
def test_quadratics_are_exact(make, seed):
    V = make()
    points = np.random.default_rng(seed).random((20, V.mesh.geometry.dim))
    u = function(V, lambda x: (1 + x.sum(axis=0)) ** 2)
    assert feinv.evaluate(u, points) == pytest.approx((1 + points.sum(axis=1)) ** 2)


def test_curved_cells_and_vector_fields():
    V = one_triangle([(0, 0), (1, 0), (0, 1), (0.65, 0.65), (0, 0.5), (0.5, 0)], degree=2)
    W = fem.functionspace(V.mesh, ("Lagrange", 2, (2,)))
    points = np.array([(0.6, 0.6), (0.1, 0.3)])
    assert feinv.evaluate(function(W, lambda x: x[:2]), points) == pytest.approx(points)


@pytest.mark.parametrize("element", [P1, P2, DG0])
def test_adjoint(element):
    assert_adjoint(feinv.PointValues(interval(9, element, (1, 3), 2), [1.0, 1.3, 2.9, 3.0]))


@pytest.mark.parametrize(
    ("points", "cause"),
    [([0.1, 0.2, 0.3], "shape"), (np.zeros((0, 2)), "shape"), ([(0.1, np.nan)], "finite")],
)
def test_bad_points_are_refused(points, cause):
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.PointValues(square(2), points)


@pytest.mark.parametrize("element", [P1, P2])
def test_a_field_is_never_asked_for_values_outside_the_mesh(element):
    sensors = feinv.PointValues(square(7, element), [(0, 0), (1, 0), (1, 1)])
    assert sensors(lambda x: np.sqrt(x[0]) + np.sqrt(1 - x[1])) == pytest.approx([1, 2, 1], 1e-7)


def test_a_field_in_place_of_an_array_is_refused():
    V = square(2)
    with pytest.raises(feinv.FeinvError, match="got a field"):
        feinv.PointValues(V, [(0.5, 0.5)]).adjoint(fem.Function(V))
