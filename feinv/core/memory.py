"""Refuses what cannot fit in memory, before the system kills the job without a word."""

import resource
from pathlib import Path

import psutil
from mpi4py import MPI

from feinv.core.errors import InputError
from feinv.core.parallel import total


def require_memory(comm: MPI.Intracomm, size: float, what: str, remedy: str) -> None:
    """Raise if `size` bytes, spread over the ranks, are more than they may have. Collective."""
    node = comm.Split_type(MPI.COMM_TYPE_SHARED)
    share = min(psutil.virtual_memory().total, *_group_limits()) / node.size
    node.free()
    if (own := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        share = min(share, own)
    if size > (room := total(comm, float(share))):
        raise InputError(
            f"{what} would need about {size / 1e9:,.1f} GB of memory, and this job has "
            f"{room / 1e9:,.1f} GB. {remedy}"
        )


def _group_limits() -> list[float]:
    """Those of this process's control group and its parents, which containers and Slurm set."""
    listing, files = Path("/proc/self/cgroup"), []
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        groups = Path(group), *Path(group).parents
        files += [Path(f"/sys/fs/cgroup/{controller}{each}/{name}") for each in groups]
    texts = [file.read_text().strip() for file in files if file.is_file()]
    return [float("inf"), *map(float, filter(str.isdigit, texts))]
