"""Files that are never seen half-written, from rows that pass through rank 0 in pieces."""

import glob
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from feinv.core.errors import FeinvError
from feinv.core.parallel import lasting, together, total

type Writer = Callable[[Path], Any]
"""Writes one file, at the path that it is given."""


@dataclass(frozen=True)
class Pieces:
    """An array that rank 0 reads in runs of rows, one for each rank, during `Funnel.write`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    of_rank: Callable[[int], np.ndarray]
    ranks: int

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.of_rank, range(self.ranks))


class Funnel:
    """Lets rank 0 write the rows of all ranks, without ever holding them all. Collective."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = lasting(comm)
        self._arrays: list[np.ndarray] = []

    def add(self, rows: np.ndarray) -> Pieces:
        """The array in which rank 0's rows come first, then rank 1's, and so on."""
        fetch = partial(self._fetch, len(self._arrays))
        self._arrays.append(np.ascontiguousarray(rows))
        shape = int(total(self._comm, len(rows))), *rows.shape[1:]
        return Pieces(shape, rows.dtype, fetch, self._comm.size)

    def write(self, doing: str, task: Callable[[], Any]) -> None:
        """Run `task` on rank 0, while the others send it the pieces that it asks for."""
        comm = self._comm
        with together(comm, doing):
            if comm.rank == 0:
                try:
                    task()
                finally:
                    for rank in range(1, comm.size):
                        comm.send(None, rank)
            else:
                while (index := comm.recv(source=0)) is not None:
                    comm.send(self._arrays[index], 0)

    def _fetch(self, index: int, rank: int) -> np.ndarray:
        return self._comm.sendrecv(index, rank, source=rank) if rank else self._arrays[index]


def write_atomically(files: Mapping[Path, Writer]) -> None:
    """Write all files under temporary names, and only then rename them. Not collective."""
    drafts = {path: path.with_name(f".{path.name}.{secrets.token_hex(4)}.part") for path in files}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            files[path](draft)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise FeinvError(
            f"Cannot write {path}: {error.strerror or error}. Make room, or choose another folder."
        ) from None
    finally:
        for path in files:  # ours, and those of a job that was killed
            for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.part"):
                draft.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Make the folder and try a write, so that a long solve is not in vain. Not collective."""
    probe = folder / f".probe-{secrets.token_hex(4)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            probe.write_bytes(bytes(4096))
        finally:
            probe.unlink(missing_ok=True)
    except OSError as error:
        raise FeinvError(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose another folder."
        ) from None
