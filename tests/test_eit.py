import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from support import DG0, P1, P2, WORLD, cube, interval, square

import feinv
from feinv.core.random import Random
from feinv.forward import electrode_model

ENDS = [lambda x: np.isclose(x[0], 0), lambda x: x[0] > 0.999]
ACROSS = [1, -1]


def small_tank(element=P1, electrodes=8, **options):
    tank = feinv.tank(electrodes, **{"cell_size": 0.35, "segments": 2, **options})
    return fem.functionspace(tank.mesh, element), tank


def bumpy(x):
    return 2 + x[0] - x[0] * x[1] + 0.5 * x[2]


def dense_voltages(tank, impedances, currents):
    """Linear elements and σ = bumpy at the centroids, in NumPy alone."""
    x, cells = tank.mesh.geometry.x, tank.mesh.geometry.dofmaps[0]
    n, count = len(x), len(impedances)
    A = np.zeros((n + count, n + count))
    for cell in cells:
        corners = np.column_stack([np.ones(3), x[cell, :2]])
        slopes = np.linalg.inv(corners)[1:]
        weight = bumpy(x[cell].mean(axis=0)) * abs(np.linalg.det(corners)) / 2
        A[np.ix_(cell, cell)] += weight * slopes.T @ slopes
    edges = mesh.entities_to_geometry(tank.mesh, 1, tank.facet_tags.indices)
    for (a, b), tag in zip(edges, tank.facet_tags.values - 1, strict=True):
        weight = np.linalg.norm(x[a] - x[b]) / impedances[tag] / 6
        rows = [a, b, n + tag]
        A[np.ix_(rows, rows)] += weight * np.array([[2, 1, -3], [1, 2, -3], [-3, -3, 6]])
    voltages = np.linalg.pinv(A, hermitian=True, rcond=1e-12)[n:, n:] @ currents
    return voltages - voltages.mean(axis=0)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(
    ("make", "kind"),
    [(square, "triangle"), (square, "quadrilateral"), (cube, "tetrahedron"), (cube, "hexahedron")],
)
@pytest.mark.ranks(3)
def test_the_resistance_of_a_bar(make, kind, degree):
    V = make(1 if kind == "triangle" else 2, P1, kind)
    V.mesh.geometry.x[:] *= [3, 0.5, 0.4]
    section = 0.5 if make is square else 0.2
    eit = feinv.EIT(V, [ENDS[0], lambda x: x[0] > 2.99], ACROSS, ACROSS, 0.07, degree=degree)
    assert eit(2.0) == pytest.approx([3 / (2 * section) + 2 * 0.07 / section], rel=1e-10)


@pytest.mark.parametrize("impedance", [1e-20, 1e6])
def test_extreme_contacts_lose_no_digits(impedance):
    eit = feinv.EIT(square(4), ENDS, ACROSS, ACROSS, impedance)
    assert eit(1.0) == pytest.approx([1 + 2 * impedance], rel=1e-5)


def test_electrodes_come_by_name_from_a_mesh_file(measured):
    tagged = feinv.read_mesh(measured / "meshes/KTC2023_mesh.msh", scale=1 / 0.115)
    V, tank = small_tank(electrodes=32, cell_size=0.1)
    names = [f"Elektrode{number}" for number in range(32)]
    read = feinv.EIT(fem.functionspace(tagged.mesh, P1), tagged, labels=names)
    assert read(1.0) == pytest.approx(feinv.EIT(V, tank)(1.0), rel=0.02)


def test_a_varying_conductivity_converges_at_twice_the_degree():
    errors = [
        feinv.EIT(square(n), ENDS, ACROSS, ACROSS, 0.5)(lambda x: 1 + x[0])[0] - np.log(2) - 1
        for n in (4, 8)
    ]
    assert errors[0] / errors[1] == pytest.approx(16, rel=0.1)


@pytest.mark.ranks(3)
def test_any_patterns_match_dense_algebra():
    rng = np.random.default_rng(0)
    currents, measurements = rng.normal(size=(8, 3)), rng.normal(size=(8, 11))
    currents -= currents.mean(axis=0)
    impedances, withheld = rng.uniform(0.01, 0.3, 8), rng.random((3, 11)) < 0.3
    eit = feinv.EIT(
        *small_tank(DG0), currents, measurements, impedances, withheld=withheld, degree=1
    )
    voltages = dense_voltages(small_tank(comm=MPI.COMM_SELF)[1], impedances, currents)
    assert eit(bumpy) == pytest.approx((voltages.T @ measurements)[~withheld], rel=1e-8)


@pytest.mark.ranks(3)
def test_the_adjacent_pattern_has_208_values_and_is_reciprocal():
    V, tank = small_tank(electrodes=16)
    eit = feinv.EIT(V, tank, "adjacent", "adjacent")
    table = np.zeros((16, 16))
    table[~eit.withheld] = values = eit(bumpy)
    assert len(values) == 208
    assert table == pytest.approx(table.T, abs=1e-12)
    forth, back = (
        feinv.EIT(V, tank, *patterns, withheld=False)(bumpy).reshape(16, 16)
        for patterns in [("skip 2", "opposite"), ("opposite", "skip 2")]
    )
    assert forth == pytest.approx(back.T, abs=1e-12)


def test_narrow_electrodes_on_a_disc_act_as_points():
    V, tank = small_tank(coverage=0.05, cell_size=0.15)
    eit = feinv.EIT(V, tank)
    places = np.exp(2j * np.pi * np.arange(8) / 8)
    potentials = -np.log(np.abs(places[:, None] - places) + np.eye(8)) / np.pi
    expected = eit.currents.T @ potentials @ eit.measurements
    assert eit(1.0) == pytest.approx(expected[~eit.withheld], rel=5e-3)


@pytest.mark.parametrize("clockwise", [False, True])
@pytest.mark.ranks(3)
def test_the_tank_has_its_electrodes_where_it_says(clockwise):
    tank = small_tank(
        electrodes=4, radius=2, coverage=0.3, first_angle=10, clockwise=clockwise, height=3, rings=2
    )[1]
    x = mesh.compute_midpoints(tank.mesh, 2, tank.facet_tags.indices)
    for tag in range(8):
        centre = np.vstack(WORLD.allgather(x[tank.facet_tags.values == tag + 1])).mean(axis=0)
        angle = np.radians(10 + (-90 if clockwise else 90) * tag)
        expected = [2 * np.cos(angle), 2 * np.sin(angle), 0.75 + 1.5 * (tag // 4)]
        assert centre == pytest.approx(expected, abs=0.04)
    ds = ufl.Measure("ds", tank.mesh, subdomain_data=tank.facet_tags)
    areas = [WORLD.allreduce(fem.assemble_scalar(fem.form(1 * part))) for part in (ds, ds(1))]
    assert areas == pytest.approx([20 * np.pi, 0.3 * np.pi * 0.75], rel=0.01)


@pytest.mark.parametrize(
    ("element", "options"), [(DG0, {}), (P1, {}), (P2, {}), (P1, {"height": 1, "cell_size": 0.6})]
)
@pytest.mark.parametrize("estimate", [False, True])
@pytest.mark.ranks(3)
def test_the_jacobian_passes_taylor_and_transpose_tests(element, options, estimate):
    eit = feinv.EIT(*small_tank(element, 6, **options), withheld=False, estimate_contacts=estimate)
    X, Y = eit.domain, eit.codomain
    point, steps = X.read([bumpy, 0.3] if estimate else bumpy, "x"), Random("x").normal(X.keys, [0])
    value, jacobian = eit.linearise(point)
    slope = jacobian.apply(steps)
    errors = [Y.norms(eit.apply(point + h * steps) - value - h * slope)[0] for h in (2e-3, 1e-3)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.02)
    duals = Random("y").normal(Y.keys, range(3))
    assert X.pair(jacobian.apply_transpose(duals), steps) == pytest.approx(Y.pair(duals, slope))


@pytest.mark.ranks(3)
def test_a_jacobian_too_large_to_keep_is_the_same(monkeypatch):
    eit = feinv.EIT(*small_tank())
    point, duals = eit.domain.read(bumpy, "x"), Random("y").normal(eit.codomain.keys, range(2))
    kept = eit.linearise(point)[1]
    expected = kept.apply(point), kept.apply_transpose(duals)
    monkeypatch.setattr(electrode_model, "_MOST_BYTES", 0)
    monkeypatch.setattr(electrode_model, "_PIECE_BYTES", 1e4)
    pieces = eit.linearise(point)[1]
    assert pieces.apply(point) == pytest.approx(expected[0])
    assert pieces.apply_transpose(duals) == pytest.approx(expected[1])


@given(exponent=st.floats(-6, 6))
def test_a_reference_gives_its_conductivity_in_any_units(exponent):
    V, scale = square(3), 10**exponent
    reference = feinv.EIT(V, ENDS, ACROSS, ACROSS, 0.01 / scale)(scale)
    eit = feinv.EIT(V, ENDS, ACROSS, ACROSS, 0.01 / scale, reference=reference)
    assert eit.background == pytest.approx(scale, rel=1e-6)


@pytest.mark.ranks(3)
def test_difference_imaging_cancels_an_error_common_to_both_measurements():
    V, tank = small_tank()
    plain, error = feinv.EIT(V, tank), np.sin(np.arange(40))
    eit = feinv.EIT(V, tank, reference=plain(2.0) + error, background=2.0)
    assert eit(bumpy) == pytest.approx(plain(bumpy) + error)


@pytest.mark.parametrize("conductivity", [1e-6, 1e3])
def test_a_reference_gives_its_conductivity_behind_good_or_poor_contacts(conductivity):
    V, tank = small_tank()
    eit = feinv.EIT(V, tank, reference=feinv.EIT(V, tank)(conductivity))
    assert eit.background == pytest.approx(conductivity, rel=1e-5)


def test_labels_choose_and_order_the_electrodes():
    V, tank = small_tank()
    whole = [tank.facet_tags.find(tag) for tag in (5, 2, 7)]
    patterns = [1, -1, 0], [0, 1, -1]
    chosen = feinv.EIT(V, tank.facet_tags, *patterns, labels=[5, 2, 7])
    assert chosen(bumpy) == pytest.approx(feinv.EIT(V, whole, *patterns)(bumpy))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"currents": [1, -0.9]}, "sum to zero"),
        ({"currents": [[1, -1]]}, "a row for each of the 2 electrodes"),
        ({"currents": "adjecent"}, "Did you mean 'adjacent'"),
        ({"measurements": [1, np.nan]}, "finite"),
        ({"measurements": "skip 4"}, "from 0 to 0"),
        ({"electrodes": [ENDS[0], lambda x: x[0] > 2]}, "Electrode 1 has no facets"),
        ({"electrodes": [ENDS[0], ENDS[0]]}, "shares a facet"),
        ({"electrodes": [ENDS[0], [0.5]]}, "facet indices"),
        ({"electrodes": ENDS[:1]}, "at least two"),
        ({"electrodes": 16}, "must be facet tags"),
        ({"contact_impedance": 0}, "positive"),
        ({"contact_impedance": [1, 2, 3]}, "2 numbers"),
        ({"withheld": [[True, False]]}, "1 injections"),
        ({"withheld": "driven"}, "No reading is left"),
        ({"reference": [1.0, 2.0]}, "reference must be"),
        ({"reference": [-1.0]}, "No positive constant"),
        ({"background": 1.0}, "give that too"),
    ],
)
@pytest.mark.ranks(3)
def test_bad_input_is_refused(arguments, cause):
    usual = {"electrodes": ENDS, "currents": ACROSS, "measurements": ACROSS}
    with pytest.raises(feinv.InputError, match=cause):
        feinv.EIT(square(2), **usual | arguments)


@pytest.mark.ranks(3)
def test_bad_meshes_and_tags_are_refused():
    V, tank = small_tank()
    inner = mesh.locate_entities(V.mesh, 1, lambda x: np.hypot(x[0], x[1]) < 0.6)
    for make, cause in [
        (lambda: feinv.EIT(V, tank, labels=[1, 2, 99]), "Electrode 99 has no facets"),
        (lambda: feinv.EIT(V, tank, labels=[1, "wall"]), "label must be a whole number"),
        (lambda: feinv.EIT(V, [tank.facet_tags.find(1), inner]), "inside the mesh"),
        (lambda: feinv.EIT(square(2), tank), "same mesh"),
        (lambda: feinv.EIT(interval(4), ENDS), "2D or 3D"),
        (lambda: feinv.tank(coverage=1), "coverage"),
        (lambda: feinv.tank(cell_size=1e-6), "cells"),
        (lambda: feinv.tank(height=1, rings=2, electrode_height=0.5), "touch"),
    ]:
        with pytest.raises(feinv.InputError, match=cause):
            make()


@pytest.mark.ranks(3)
def test_a_conductivity_that_is_not_positive_asks_for_a_shorter_step():
    with pytest.raises(feinv.ConvergenceError, match="must be positive"):
        feinv.EIT(square(2), ENDS, ACROSS, ACROSS)(lambda x: x[0])
