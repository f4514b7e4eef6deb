"""Reductions, and failures that all ranks share. Everything here is collective."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl
from mpi4py import MPI

from feinv.core.errors import FeinvError, InputError

_lasting: dict[tuple[int, ...], MPI.Intracomm] = {}


def lasting(comm: MPI.Intracomm) -> MPI.Intracomm:
    """One communicator for each group of ranks, which outlives the mesh that `comm` belongs to."""
    group, world = comm.group, MPI.COMM_WORLD.group
    ranks = tuple(group.Translate_ranks(None, world))
    group.free()
    world.free()
    if ranks not in _lasting:
        _lasting[ranks] = comm.Dup()
        if MPI.COMM_WORLD.size > 1:
            threadpoolctl.threadpool_limits(1)  # the cores belong to the ranks
    return _lasting[ranks]


@contextlib.contextmanager
def together(comm: MPI.Intracomm, doing: str) -> Iterator[None]:
    """If the body raises on any rank, raise a `FeinvError` with its message on all of them.

    The body must not communicate. `doing` completes the sentence "... failed".
    """
    cause: Exception | None = None
    failure = None
    try:
        yield
    except FeinvError as error:
        cause, failure = error.__cause__, error  # type: ignore[assignment]
    except Exception as error:
        cause, failure = error, InputError(f"{doing} failed: {type(error).__name__}: {error}")
    if anywhere(comm, failure is not None):
        first = next(error for error in comm.allgather(failure) if error is not None)
        raise first from cause


def total(comm: MPI.Intracomm, values: Any) -> Any:
    """The sum of a number or an array over the ranks."""
    result = np.array(values, order="C")
    comm.Allreduce(MPI.IN_PLACE, result)
    return result[()]


def largest(comm: MPI.Intracomm, values: Any) -> float:
    """The largest entry on any rank; ranks may have none."""
    return comm.allreduce(float(np.asarray(values, float).max(initial=-np.inf)), op=MPI.MAX)


def smallest(comm: MPI.Intracomm, values: Any) -> float:
    return -largest(comm, np.negative(values))


def anywhere(comm: MPI.Intracomm, conditions: Any) -> bool:
    return bool(total(comm, int(np.any(conditions))))
