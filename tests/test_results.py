"""Saving, loading and drawing fields, and reading meshes."""

import errno

import matplotlib.pyplot as plt
import meshio
import numpy as np
import pytest
from dolfinx import fem, io, mesh
from mpi4py import MPI
from support import DG0, P1, P2, ROOT, WORLD, cube, function, interval, nodal, square

import feinv

on_ranks = pytest.mark.ranks(2)


def bowl(x):
    return 1 + x[0] ** 2 + x[1] - x[0] * x[2]


def once(task):
    """Rank 0's result."""
    return WORLD.bcast(task() if WORLD.rank == 0 else None)


@on_ranks
@pytest.mark.parametrize(
    "make",
    [
        lambda comm: interval(5, grading=2, comm=comm),
        lambda comm: square(1, comm=comm),
        lambda comm: square(3, kind="quadrilateral", comm=comm),
        lambda comm: cube(2, comm=comm),
        lambda comm: cube(2, kind="hexahedron", comm=comm),
    ],
)
def test_fields_come_back_on_another_number_of_ranks(shared_tmp, make):
    domain = make(WORLD).mesh
    elements = {"p1": P1, "p2": P2, "p3": ("Lagrange", 3), "dg0": DG0, "dg1": ("DG", 1)}
    fields = {name: function(fem.functionspace(domain, e), bowl) for name, e in elements.items()}
    vector = function(fem.functionspace(domain, (*P2, (2,))), lambda x: [bowl(x), x[0]])
    feinv.save(shared_tmp, **fields, vector=vector)

    alone = make(MPI.COMM_SELF).mesh
    for loaded in feinv.load(shared_tmp), feinv.load(shared_tmp, alone):
        for name in fields:
            expected = function(loaded[name].function_space, bowl)
            np.testing.assert_allclose(loaded[name].x.array, expected.x.array, atol=1e-14)
        np.testing.assert_array_equal(nodal(loaded["p2"])[1], nodal(fields["p2"])[1])
        np.testing.assert_allclose(
            loaded["vector"].x.array[1::2],
            loaded["p2"].function_space.tabulate_dof_coordinates()[:, 0],
            atol=1e-14,
        )
    assert loaded["p1"].function_space.mesh is alone

    view = meshio.read(shared_tmp / "fields.vtu")
    np.testing.assert_allclose(view.point_data["p2"], bowl(view.points.T), atol=1e-14)
    centres = view.points[view.cells[0].data].mean(axis=1)
    np.testing.assert_allclose(view.cell_data["dg0"][0], bowl(centres.T), atol=1e-14)
    # VTK lists the corners first, and then the middle of the first edge.
    cell = view.points[view.cells[0].data[0]]
    np.testing.assert_allclose(cell[domain.ufl_cell().num_vertices], cell[:2].mean(0), atol=1e-15)


@on_ranks
def test_other_values_and_several_meshes(shared_tmp):
    u, v = function(interval(2), lambda x: x[0]), function(square(2), bowl)
    odd = '=a<"é">'
    feinv.save(shared_tmp, draws=[u, u], v=v, n=3, info={"a": np.eye(2), "b": None}, **{odd: u})
    loaded = feinv.load(shared_tmp, v.function_space.mesh)
    assert (loaded["n"], loaded["info"]["a"].tolist()) == (3, [[1, 0], [0, 1]])
    assert nodal(loaded["draws"][1])[1].tolist() == [0, 0.5, 1]
    np.testing.assert_array_equal(loaded["v"].x.array, v.x.array)
    assert odd in meshio.read(shared_tmp / "fields.vtu").point_data
    table = feinv.read_table(shared_tmp / "fields.csv")
    assert table.names == ["x", "draws_0", "draws_1", f"'{odd}"]
    assert table["x"].tolist() == table["draws_1"].tolist() == [0, 0.5, 1]


@on_ranks
def test_another_mesh_is_refused(shared_tmp):
    feinv.save(shared_tmp, u=function(square(3), bowl))
    moved = square(3).mesh
    moved.geometry.x[:] *= 1.001
    flipped = mesh.create_unit_square(WORLD, 3, 3, diagonal=mesh.DiagonalType.left)
    for other in square(4).mesh, moved, flipped:
        with pytest.raises(feinv.FeinvError, match="another mesh"):
            feinv.load(shared_tmp, other)


@on_ranks
def test_an_earlier_result_and_others_files_are_kept(shared_tmp, monkeypatch):
    once(lambda: (shared_tmp / "notes.txt").write_text("mine"))
    feinv.save(shared_tmp, u=function(interval(3), bowl), n=1)
    with pytest.raises(feinv.FeinvError, match="overwrite=True"):
        feinv.save(shared_tmp, n=2)

    def fill_the_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array", fill_the_disk)
        with pytest.raises(feinv.FeinvError, match=r"fields\.npz: No space left"):
            feinv.save(shared_tmp, overwrite=True, u=function(square(2), bowl), n=2)
    assert feinv.load(shared_tmp)["n"] == 1
    assert meshio.read(shared_tmp / "fields.vtu").cells[0].type == "line"

    feinv.save(shared_tmp, overwrite=True, n=3)
    assert {path.name for path in shared_tmp.iterdir()} == {"notes.txt", "fields.npz"}


@pytest.mark.ranks(3)
def test_format_1_still_opens():
    """Stored results name unknowns by `L2.keys`, so those must never change."""
    loaded = feinv.load(ROOT / "tests/data/format-1")
    for name in "p2", "dg0":
        expected = function(loaded[name].function_space, bowl)
        np.testing.assert_allclose(loaded[name].x.array, expected.x.array, atol=1e-14)


@on_ranks
def test_a_field_whose_stored_shape_has_changed_is_refused(shared_tmp):
    V = fem.functionspace(interval(600).mesh, (*P1, (3,)))
    feinv.save(shared_tmp, u=function(V, lambda x: x))
    file = shared_tmp / "fields.npz"
    once(lambda: file.write_bytes(file.read_bytes().replace(b"(1803,", b"(1003,")))
    with pytest.raises(feinv.FeinvError, match="damaged"):
        feinv.load(shared_tmp)


def test_an_array_whose_stored_shape_has_changed_is_refused(tmp_path):
    feinv.save(tmp_path, readings=np.arange(1803.0))
    file = tmp_path / "fields.npz"
    file.write_bytes(file.read_bytes().replace(b"(1803,", b"(1003,"))
    with pytest.raises(feinv.FeinvError, match="damaged"):
        feinv.load(tmp_path)


def test_a_later_format_and_a_missing_result_are_refused(tmp_path):
    with pytest.raises(feinv.FeinvError, match="no result at"):
        feinv.load(tmp_path)
    np.savez(tmp_path / "fields.npz", header=b'{"format": "feinv result", "version": 99}')
    with pytest.raises(feinv.FeinvError, match="version 99"):
        feinv.load(tmp_path)


@on_ranks
def test_a_curve_has_its_credible_band():
    prior = feinv.MaternField(interval(40), std=2.0, length=0.3, mean=lambda x: x[0])
    _, ax = plt.subplots()
    assert feinv.plot(prior, ax=ax) is ax.figure
    x, y = ax.lines[0].get_data()
    assert np.all(np.diff(x) > -1e-14) and np.allclose(x, y)
    edge = ax.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.abs(edge[:, 1] - edge[:, 0]), 1.96 * 2, rtol=0.02)
    plt.close("all")


@on_ranks
@pytest.mark.parametrize("kind", ["tetrahedron", "hexahedron"])
def test_slices_show_the_field_on_their_planes(shared_tmp, kind):
    u = function(cube(2, kind=kind), lambda x: x[0] + 10 * x[1] + 100 * x[2])
    figure = feinv.plot(u=u, through=(1, 0.3, 0.5), path=shared_tmp / "u.png")
    ranges = [ax.collections[0].get_clim() for ax in figure.axes[:3]]
    np.testing.assert_allclose(ranges, [(1, 111), (3, 104), (50, 61)], atol=1e-3)
    assert plt.imread(shared_tmp / "u.png").std() > 0.1
    with pytest.raises(feinv.FeinvError, match="plot draws Functions"):
        feinv.plot(u.function_space)


def midpoints(found, dim, entities):
    """Those of all ranks, each once."""
    owned = entities[entities < found.mesh.topology.index_map(dim).size_local]
    found.mesh.topology.create_connectivity(dim, found.mesh.topology.dim)
    return np.vstack(WORLD.allgather(mesh.compute_midpoints(found.mesh, dim, owned)))


@on_ranks
def test_the_plate_has_its_named_boundaries():
    plate = feinv.read_mesh(ROOT / "meshes/plate.msh", scale=10)
    assert (plate.mesh.geometry.dim, plate.regions) == (2, {"plate": 1})
    holes, outer = (midpoints(plate, 1, plate.facets(name)) for name in ("holes", "outer"))
    assert np.abs(holes[:, :2] - [6, 4]).max() < 4.1 and (len(holes), len(outer)) == (109, 206)
    np.testing.assert_array_equal(plate.facet_tags.find(2), plate.facets("holes"))
    with pytest.raises(feinv.FeinvError, match=r"no boundary 'rim'.*outer"):
        plate.facets("rim")


TWO_TRIANGLES = """$MeshFormat\n2.2 0 8\n$EndMeshFormat
$PhysicalNames\n3\n1 1 "bottom"\n2 1 "all"\n2 2 "lower"\n$EndPhysicalNames
$Nodes\n5\n1 0 0 0\n2 1 0 0\n3 1 1 0\n4 0 1 0\n5 9 9 9\n$EndNodes
$Elements\n4\n1 1 2 1 1 1 2\n2 2 2 1 1 1 2 3\n3 2 2 2 1 1 2 3\n4 2 2 1 2 1 3 4\n$EndElements
"""


@on_ranks
def test_a_cell_in_two_groups_is_one_cell(shared_tmp):
    once(lambda: (shared_tmp / "m.msh").write_text(TWO_TRIANGLES))
    found = feinv.read_mesh(shared_tmp / "m.msh")
    assert (found.mesh.topology.index_map(2).size_global, found.mesh.geometry.dim) == (2, 2)
    assert len(midpoints(found, 2, found.cells("all"))) == 2
    np.testing.assert_allclose(midpoints(found, 2, found.cell_tags.find(2)), [[2 / 3, 1 / 3, 0]])
    np.testing.assert_allclose(midpoints(found, 1, found.facets("bottom")), [[0.5, 0, 0]])


@on_ranks
@pytest.mark.parametrize("kind", ["tetrahedron", "hexahedron"])
def test_xdmf_with_tags_from_dolfinx(shared_tmp, kind):
    domain = cube(2, kind=kind).mesh
    top = mesh.locate_entities_boundary(domain, 2, lambda x: x[2] > 0.99)
    with io.XDMFFile(WORLD, shared_tmp / "m.xdmf", "w") as file:
        file.write_mesh(domain)
        file.write_meshtags(mesh.meshtags(domain, 2, top, 7), domain.geometry)
    found = feinv.read_mesh(shared_tmp / "m.xdmf")
    heights = midpoints(found, 2, found.facets(7))[:, 2]
    np.testing.assert_allclose(heights, np.ones(8 if kind == "tetrahedron" else 4))


@on_ranks
def test_one_curved_cell(shared_tmp):
    nodes = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0.5, 0, 0], [0.7, 0.7, 0], [0, 0.5, 0]]
    once(lambda: meshio.Mesh(nodes, {"triangle6": [range(6)]}).write(shared_tmp / "m.vtu"))
    u = function(fem.functionspace(feinv.read_mesh(shared_tmp / "m.vtu").mesh, P2), lambda x: x[0])
    feinv.save(shared_tmp, u=u)
    assert feinv.evaluate(feinv.load(shared_tmp)["u"], [[0.65, 0.65]]) == pytest.approx(0.65)


@on_ranks
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no mesh file"),
        ("", "empty"),
        ("not a mesh", "Cannot read"),
        (TWO_TRIANGLES[:-20], "Cannot read"),
        (TWO_TRIANGLES.replace("4 2 2 1 2 1 3 4", "4 3 2 1 2 1 3 4 5"), "mixed cell types"),
    ],
)
def test_bad_meshes_are_refused(shared_tmp, text, cause):
    once(lambda: text is None or (shared_tmp / "m.msh").write_text(text))
    with pytest.raises(feinv.FeinvError, match=cause):
        feinv.read_mesh(shared_tmp / "m.msh")


def test_other_projects_meshes(measured):
    found = {
        path.stem: feinv.read_mesh(path)
        for path in (measured / "meshes").glob("*.*")
        if path.stem != "mixedtriquad"
    }
    assert {name for name, m in found.items() if m.mesh.geometry.dim != 2} == {"box"}
    assert found["quadratic_tri"].mesh.geometry.cmaps[0].degree == 2
    assert len(found["KTC2023_mesh"].boundaries) == 32
    assert set(found["insulated-2.2"].regions) == {"wire", "insulation"}


def test_a_few_large_deviations_do_not_darken_the_rest():
    def kernel(t, s):
        a, b = (1 + x[0] + 50 * (x[0] + x[1] > 1.8) for x in (t, s))
        return a * b

    figure = feinv.plot(feinv.KernelField(square(12), kernel))
    image = figure.axes[1].collections[0]
    plt.close(figure)
    assert image.norm.vmin == pytest.approx(1) and 2 <= image.norm.vmax < 3
    assert image.colorbar.extend == "max"
