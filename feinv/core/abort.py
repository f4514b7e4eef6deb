"""Turns an uncaught exception on one rank into the end of the whole job."""

import sys
import time
from types import TracebackType


def end_all_ranks_on_error() -> None:
    """Install an exception hook that aborts MPI; without it the other ranks wait for ever."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        running = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
        if mpi is None or not running or mpi.COMM_WORLD.size == 1:
            report(kind, error, trace)
            return
        if mpi.COMM_WORLD.rank > 0:
            time.sleep(1)  # if rank 0 has the same error, it alone prints it
        report(kind, error, trace)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.1)  # the launcher drops what it has not yet forwarded
        mpi.COMM_WORLD.Abort(1)

    sys.excepthook = hook
