"""Reads tables of readings, from text, NumPy, MATLAB and HDF5 files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.parallel import together
from feinv.core.progress import log
from feinv.io.arrays import named_arrays, pick, unknown
from feinv.io.text_tables import Columns, read_text

type Key = str | int

BINARY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nxs")
_SPREADSHEET_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods")


@dataclass(frozen=True)
class Table:
    """Columns of numbers. ``table["time"]`` or ``table[0]`` is one; ``table["x", "y"]`` two.

    Attributes
    ----------
    values
        All of them, as an array of shape (rows, columns).
    kept
        For each row of the file, whether it is here.
    """

    path: Path
    values: np.ndarray
    kept: np.ndarray
    _names: list[list[str]]

    @property
    def names(self) -> list[str]:
        return [names[0] if names else "" for names in self._names]

    @property
    def missing(self) -> int:
        """The number of rows that were left out because they lack a reading."""
        return int((~self.kept).sum())

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __getitem__(self, key: Key | list[Key] | tuple[Key, ...]) -> np.ndarray:
        if isinstance(key, list | tuple):
            return np.column_stack([self[part] for part in key])
        return self.values[:, _column(self.path, self._names, key)].copy()


def read_table(
    path: str | os.PathLike,
    columns: Sequence[Key] | None = None,
    *,
    variable: str | None = None,
    after: str | None = None,
    decimal: str | None = None,
    missing: float | None = None,
    keep_missing: bool = False,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
) -> Table:
    """Read columns of numbers as instruments and spreadsheets save them. Collective.

    The separator, the decimal mark, the header and any title lines are found from the file. What
    cannot be read in one way only is an error that names the line.

    Parameters
    ----------
    columns
        Names, in any letter case and with or without a unit in brackets, or places counted from
        0. By default, all columns of numbers. A row that lacks one of these is left out.
    variable
        The array in a ``.mat``, ``.npz`` or HDF5 file, such as ``"scan/counts"``. Without it, the
        file's vectors are the columns.
    after
        Text from the line above the table, for a file that holds several.
    decimal
        ``"."`` or ``","``, for a file that leaves it open.
    missing
        A number that stands for no reading, such as −999. Empty cells, NaN and NA always do.
    keep_missing
        Keep every row, with NaN for what it lacks.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ","; got {decimal!r}.')
    if isinstance(columns, str | int):
        columns = [columns]
    table = None
    with together(comm, f"Reading {path}"):
        if comm.rank == 0:
            path = _existing(path)
            if path.suffix.lower() in BINARY_SUFFIXES:
                found = _read_binary(path, variable, columns)
            else:
                found = read_text(path, after, decimal)
            table = _select(path, found, columns, missing, keep_missing)
    return comm.bcast(table)


def _existing(path: str | os.PathLike) -> Path:
    if not (path := Path(path)).is_file():
        raise InputError(f"There is no data file {path}.")
    if path.suffix.lower() in _SPREADSHEET_SUFFIXES:
        raise InputError(f"{path} is a workbook. Save the sheet as CSV.")
    return path


def _select(
    path: Path, found: Columns, keys: Sequence[Key] | None, missing: float | None, keep: bool
) -> Table:
    is_wanted = ~np.isnan(found.values).all(axis=0) | keep
    chosen = [i for i in np.flatnonzero(is_wanted).tolist() if i not in found.faults]
    if keys is not None:
        chosen = [_column(path, found.names, key) for key in keys]
    if faults := [found.faults[i] for i in chosen if i in found.faults]:
        raise InputError(faults[0])
    values = found.values[:, chosen]
    if missing is not None:
        values[values == missing] = np.nan
    kept = ~np.isnan(values).any(axis=1) | keep
    table = Table(path, values[kept], kept, [found.names[i] for i in chosen])
    if not table.values.size:
        raise InputError(f"Every row of {path} lacks a reading. Choose the columns to read.")
    if table.missing:
        log.info("%s: left out %d of %d rows, which lack a reading", path, table.missing, len(kept))
    return table


def _column(path: Path, names: list[list[str]], key: Key) -> int:
    if isinstance(key, int | np.integer):
        if not -len(names) <= key < len(names):
            raise InputError(f"{path} has {len(names)} columns, counted from 0; got {key}.")
        return int(key) % len(names)
    if not isinstance(key, str):
        raise InputError(f"A column is a name or a place; got {key!r}. Rows are in table.values.")
    for spelling in str, _folded, _without_unit:
        matches = [i for i, mine in enumerate(names) if spelling(key) in map(spelling, mine)]
        if len(matches) > 1:
            raise InputError(f"{path}: columns {matches} are all named {key!r}. Give a place.")
        if matches:
            return matches[0]
    if not any(names):
        raise InputError(f"{path} has no header to find {key!r} in. Give a place, counted from 0.")
    raise InputError(unknown(path, "column", key, [mine[0] for mine in names if mine]))


def _folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _without_unit(name: str) -> str:
    return _folded(re.sub(r"[(\[].*[)\]]\s*$", "", name))


def _read_binary(path: Path, variable: str | None, keys: Sequence[Key] | None) -> Columns:
    with named_arrays(path) as variables:
        if variable is not None or len(variables) == 1:
            array = pick(path, variables, variable)
            if array.ndim > 2:
                raise InputError(f"{path}: a table has two axes; got shape {array.shape}.")
            if array.ndim == 2:
                return Columns(array, [[] for _ in array.T], {})
            return Columns(array.reshape(-1, 1), [[variable or next(iter(variables))]], {})
        names = [name for name, a in variables.items() if a.size > 1 and a.size in a.shape]
        if keys is not None and all(isinstance(key, str) for key in keys):
            names = [names[_column(path, [[name] for name in names], key)] for key in keys]
        if len({variables[name].size for name in names}) != 1:
            listed = ", ".join(f"{name} {array.shape}" for name, array in variables.items())
            raise InputError(f"{path} holds {listed}. Name a variable, or columns of one length.")
        vectors = [pick(path, variables, name) for name in names]
        return Columns(np.column_stack(vectors), [[name] for name in names], {})
