"""What every benchmark needs: stage timers, the peers' environments, and side-by-side runs.

A *job* is a script that fills a `Report` and emits it. `measure` runs a job in a fresh process on
one core, after a run that warms the form and numba caches. This file also loads in the peers'
environments, so it imports only the standard library.
"""

import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
PEERS = {
    "hippylib": (
        ["python=3.11", "fenics=2019.1.0", "libblas=*=*openblas", "matplotlib-base", "scipy"],
        ["hippylib==3.2.0"],
    ),
    "others": (["python=3.12", "astra-toolbox"], ["cuqipy", "pyeit", "scikit-image"]),
}


class Report(dict):
    """Figures of one job, with the wall-clock seconds of each stage."""

    def __init__(self, **figures):
        super().__init__(**figures, seconds={})

    @contextlib.contextmanager
    def stage(self, name):
        start = time.perf_counter()
        yield
        self["seconds"][name] = round(time.perf_counter() - start, 4)

    def emit(self, comm=None):
        """Print one line of JSON; with a communicator, from rank 0 with the memory of all ranks."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        self["peak_mb"] = comm.allreduce(peak) if comm else peak
        self["total"] = round(sum(self["seconds"].values()), 4)
        if comm is None or comm.rank == 0:
            print(json.dumps(self, default=lambda value: value.tolist()), flush=True)


def measure(script, *arguments, peer=None, ranks=1, warm_up=None, repeats=1):
    """The report of the fastest of `repeats` runs, with the whole process's seconds as "process".

    `peer` is a key of `PEERS`, or None for feinv. `warm_up` holds the arguments of a first run,
    which is not timed.
    """
    python = _peer_python(peer) if peer else [sys.executable]
    if ranks > 1:
        python = ["mpiexec", "-n", str(ranks), *python]
    if warm_up is not None:
        _run(python, script, warm_up)
    return min((_run(python, script, arguments) for _ in range(repeats)), key=lambda r: r["total"])


def table(header, rows):
    """Print a Markdown table."""
    for row in header, ["---"] * len(header), *rows:
        print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in row), "|")


def _run(python, script, arguments):
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": f"{HERE}:{HERE.parent}"}
    command = [*python, str(HERE / script), *map(str, arguments)]
    start = time.perf_counter()
    output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    report = [line for line in output.stdout.splitlines() if line.startswith("{")][-1]
    return {**json.loads(report), "process": time.perf_counter() - start}


def _peer_python(peer):
    """The peer's interpreter; its environment is made on first use, in .peers or FEINV_PEERS."""
    prefix = Path(os.environ.get("FEINV_PEERS", HERE.parent / ".peers")).resolve() / peer
    if not (tool := shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")):
        sys.exit("The peers' environments need micromamba, mamba or conda.")
    python = [tool, "run", "--prefix", str(prefix.resolve()), "python"]
    if not (prefix / "ready").exists():
        conda, pip = PEERS[peer]
        create = [tool, "create", "--yes", "--prefix", prefix, "-c", "conda-forge", "pip", *conda]
        subprocess.run(create, stdout=sys.stderr, check=True)
        subprocess.run([*python, "-m", "pip", "install", *pip], stdout=sys.stderr, check=True)
        (prefix / "ready").touch()
    return python
