"""Reading tables and meshes, and writing results, at two sizes: is the time linear?

python benchmarks/files.py [--size 1000000]
"""

import argparse
import tempfile
from pathlib import Path

import harness


def job(size):
    import meshio
    import numpy as np
    from dolfinx import fem

    import feinv

    read_table, read_mesh, save, load = feinv.read_table, feinv.read_mesh, feinv.save, feinv.load
    side = round((size / 2) ** 0.5) + 1
    nodes = np.pad(np.indices((side, side)).reshape(2, -1).T / side, [(0, 0), (0, 1)])
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
    cells = (corners + np.array([[0, 1, side + 1], [0, side + 1, side]])).reshape(-1, 3)
    regions = [1 + np.arange(len(cells)) % 3]
    tags = {"gmsh:physical": regions, "gmsh:geometrical": regions}
    rows = np.random.default_rng(0).random((size, 3))

    report = harness.Report()
    with tempfile.TemporaryDirectory() as name:
        table, mesh, result = (Path(name, file) for file in ("a.csv", "a.msh", "result"))
        text = ("%.6f;%.6f;%.6f\n" * size % tuple(rows.ravel().tolist())).replace(".", ",")
        table.write_text(f"A title\nx;y;value\n{text}")
        meshio.Mesh(nodes, {"triangle": cells}, cell_data=tags).write(mesh, "gmsh22", binary=True)
        with report.stage("read_table"):
            assert np.allclose(read_table(table), rows, atol=1e-6)
        with report.stage("read_mesh"):
            u = fem.Function(fem.functionspace(read_mesh(mesh).mesh, ("Lagrange", 1)))
        u.interpolate(lambda x: x[0])
        with report.stage("save"):
            save(result, mean=u, std=u)
        with report.stage("load"):
            assert np.array_equal(load(result, u.function_space.mesh)["mean"].x.array, u.x.array)
    report.emit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="rows, and triangles")
    parser.add_argument("--job", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        job(args.size)
    else:
        sizes = args.size // 4, args.size
        small, large = (harness.measure("files.py", "--job", "--size", n)["seconds"] for n in sizes)
        harness.table(
            ["seconds", *(f"{n:,}" for n in sizes), "ratio (4 is linear)"],
            [[stage, small[stage], large[stage], large[stage] / small[stage]] for stage in small],
        )
