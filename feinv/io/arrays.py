"""Finds named arrays in NumPy, MATLAB and HDF5 files. Nothing here is collective."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from feinv.core.archive import check_intact
from feinv.core.errors import InputError


@contextlib.contextmanager
def named_arrays(path: Path) -> Iterator[dict[str, Any]]:
    """The numeric arrays of a binary file, by their paths in it. HDF5's are not yet read."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with contextlib.ExitStack() as stack:
        try:
            if h5py.is_hdf5(path):
                tree = stack.enter_context(h5py.File(path))
            elif path.suffix.lower() == ".mat":
                tree = scipy.io.loadmat(path, simplify_cells=True)
            else:
                tree = np.load(stack.enter_context(path.open("rb")))
                if isinstance(tree, np.lib.npyio.NpzFile):
                    check_intact(tree)
            variables = dict(_leaves(tree, ""))
        except Exception as error:
            raise InputError(f"{path} is damaged, or no {path.suffix} file of numbers.") from error
        yield variables


def pick(path: Path, variables: Mapping[str, Any], name: str | None) -> np.ndarray:
    """One of the `named_arrays`, as reals with their NaNs, and without axes of length one."""
    if name is None and len(variables) != 1:
        raise InputError(f"{path} holds {', '.join(variables) or 'no numbers'}. Name a variable.")
    name = next(iter(variables)) if name is None else name.strip("/")
    found = variables.get(name, variables.get(name.replace(".", "/")))
    if found is None:
        raise InputError(unknown(path, "variable", name, list(variables)))
    if found.dtype.kind == "c":
        raise InputError(f"{path}: {name} is complex. Store its real and imaginary parts.")
    array = np.array(found, dtype=float)
    is_transposed = "MATLAB_class" in getattr(found, "attrs", ())
    return (array.T if is_transposed else array).squeeze()


def unknown(path: Path, kind: str, key: str, names: list[str]) -> str:
    close = difflib.get_close_matches(key, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"{path} has no {kind} {key!r}; it has {', '.join(names[:30])}.{hint}"


def _leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    fields = getattr(getattr(tree, "dtype", None), "names", None)
    if isinstance(tree, Mapping) or fields:
        for key in fields or tree:
            yield from _leaves(tree[key], f"{name}/{key}".lstrip("/"))
        return
    array = np.array(tree) if isinstance(tree, int | float) else tree
    if hasattr(array, "dtype") and array.dtype.kind in "biufc":
        yield name or "array", array
