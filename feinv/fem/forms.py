"""Compiles UFL safely, and assembles it into distributed matrices."""

import contextlib
from collections.abc import Iterator
from typing import Any

import dolfinx
import numpy as np
import ufl
from dolfinx import fem
from filelock import FileLock
from mpi4py import MPI
from scipy import sparse

from feinv.core.layout import Layout
from feinv.core.matrix import Matrix
from feinv.core.parallel import together


@contextlib.contextmanager
def _form_cache(comm: MPI.Intracomm) -> Iterator[dict[str, Any]]:
    """Hold feinv's form cache, so that what is unfinished in it can only be a killed compile.

    DOLFINx would wait for such a compile, and then fail, in every later run.
    """
    folder = dolfinx.jit.get_options()["cache_dir"] / "feinv"
    with contextlib.ExitStack() as stack:
        with together(comm, f"Opening the form cache {folder}"):
            if comm.rank == 0:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / "lock"))
                names = {path.name for path in folder.iterdir()}
                for name in names:
                    if name.endswith(".c") and f"{name}.cached" not in names:
                        (folder / name).unlink()
        yield {"cache_dir": folder}


def compile_form(form: ufl.Form) -> fem.Form:
    with _form_cache(form.ufl_domains()[0].ufl_cargo().comm) as options:
        return fem.form(form, jit_options=options)


def compile_expression(expression: Any, V: fem.FunctionSpace) -> fem.Expression:
    """A UFL expression, ready to be interpolated into V."""
    with _form_cache(V.mesh.comm) as options:
        points = V.element.interpolation_points
        return fem.Expression(expression, points, comm=V.mesh.comm, jit_options=options)


def global_numbers(index_map: Any, block_size: int) -> np.ndarray:
    """The global number of each of this rank's unknowns, owned and then ghost."""
    nodes = np.concatenate([np.arange(*index_map.local_range), index_map.ghosts])
    return (block_size * nodes[:, None] + np.arange(block_size)).ravel()


def assemble_matrix(form: ufl.Form | fem.Form, rows: Layout, columns: Layout) -> Matrix:
    """A bilinear form, with no boundary conditions, between its test and its trial space."""
    matrix = fem.assemble_matrix(compile_form(form) if isinstance(form, ufl.Form) else form)
    matrix.scatter_reverse()
    local = matrix.to_scipy().tocsr()
    j = global_numbers(matrix.index_map(1), matrix.block_size[1]).astype(np.int32)[local.indices]
    shape = rows.local_size, columns.size
    owned = sparse.csr_array((local.data.copy(), j, local.indptr.astype(np.int32)), shape)
    owned.sort_indices()
    return Matrix(rows, columns, owned)
