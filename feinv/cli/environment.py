"""The software in use, and what is wrong with it."""

import os
import platform
import shutil
import subprocess
from importlib import import_module

import psutil
import threadpoolctl
from mpi4py import MPI

_MODULES = ("feinv", "dolfinx", "petsc4py", "mpi4py", "numpy", "scipy", "numba")
_LAUNCHED = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _MODULES:
        try:
            found[name] = import_module(name).__version__
        except (ImportError, OSError) as error:
            found[name] = f"cannot be imported: {error}"
    vendor, version = MPI.get_vendor()
    found["mpi"] = f"{vendor} {'.'.join(map(str, version))}"
    found["blas"] = ", ".join(f"{b['internal_api']} {b['version']}" for b in _blas()) or "unknown"
    return found


def launcher_fault() -> str | None:
    """Another MPI's launcher starts copies that each believe they are alone."""
    started = next((os.environ[name] for name in _LAUNCHED if name in os.environ), "1")
    if MPI.COMM_WORLD.size > 1 or not started.isdigit() or int(started) <= 1:
        return None
    return (
        f"The launcher started {started} ranks, but {MPI.get_vendor()[0]} sees 1: the launcher is "
        "from another MPI. Use this environment's mpiexec, or srun with the right --mpi."
    )


def faults() -> list[str]:
    """What will give wrong results, errors or slow runs. Collective."""
    found = [f"{name} {text}." for name, text in versions().items() if text.startswith("cannot")]
    if not found:
        from petsc4py import PETSc

        if (scalar := PETSc.ScalarType.__name__) != "float64":
            found.append(f"PETSc computes in {scalar}; feinv needs a real, double-precision build.")
    if fault := launcher_fault() or _foreign_mpiexec():
        found.append(fault)
    node = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    process = psutil.Process()
    mine = (
        process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(os.cpu_count() or 1)
    )
    ranks, cores = node.size, len(set(node.allreduce(list(mine))))
    node.free()
    asked = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"))
    threads = max([1, *(b["num_threads"] for b in _blas()), *map(int, filter(str.isdigit, asked))])
    if ranks * threads > cores:
        remedy = "Set OMP_NUM_THREADS=1." if threads > 1 else "Start fewer ranks."
        found.append(
            f"Too many threads: {ranks} rank(s) of {threads} thread(s) on {cores} cores. {remedy}"
        )
    if any(b["internal_api"] == "blis" and b.get("architecture") == "generic" for b in _blas()):
        found.append("The BLAS has only a generic kernel, about 5 times slower. Install OpenBLAS.")
    return found


def _blas() -> list[dict]:
    return [entry for entry in threadpoolctl.threadpool_info() if entry["user_api"] == "blas"]


def _foreign_mpiexec() -> str | None:
    if MPI.COMM_WORLD.size > 1 or not (launcher := shutil.which("mpiexec")):
        return None
    said = subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
    is_open_mpi, vendor = "Open" in said and "HYDRA" not in said, MPI.get_vendor()[0]
    if not (is_open_mpi or "HYDRA" in said) or is_open_mpi == (vendor == "Open MPI"):
        return None
    return f"{launcher} is from another MPI than {vendor}. Put this environment first in PATH."
