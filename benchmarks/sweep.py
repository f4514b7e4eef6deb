"""Times every public name and every command, at two sizes: is there a slow corner?

    ./run python benchmarks/sweep.py [NAME ...]

The large size has 16 times the unknowns; sweep_job.py has the inputs. "First" is the small size
with empty caches, so it includes importing and compiling. Each command starts with empty caches.
The names share theirs, so a row pays only for what no row above has compiled: sweep a name alone
to see its whole first call. "nan" is a call that did not converge.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import measure, table

BOX = "mesh.file= model.on= mesh.box=[[0,1],[0,1]]"
COMMANDS = {
    "info": ("info", "", ""),
    "init": ("init eit {folder}/{size}", "", ""),
    "check": ("check {folder}/heat/problem.toml", f"{BOX} mesh.cells=50", f"{BOX} mesh.cells=200"),
    **{
        f"run {kind}": (f"run {{folder}}/{kind}/problem.toml --out {{folder}}/{{size}}", *settings)
        for kind, *settings in [
            ("fredholm", "mesh.cells=2500", "mesh.cells=40000"),
            ("volterra", "mesh.cells=2500", "mesh.cells=40000"),
            ("heat", f"{BOX} mesh.cells=50", f"{BOX} mesh.cells=200"),
            ("ct", "mesh.cells=25", "mesh.cells=100"),
            ("eit", "mesh.tank.cell_size=0.08", "mesh.tank.cell_size=0.015"),
        ]
    },
}
"""The words of each command, and its settings at the small and the large size."""


def caches(folder):
    return {"XDG_CACHE_HOME": f"{folder}/cache", "NUMBA_CACHE_DIR": f"{folder}/numba"}


def run(words, settings="", **variables):
    command = [sys.executable, "-m", "feinv", *words.split()]
    command += [f"--set={setting}" for setting in settings.split()]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_command(words, small, large):
    with tempfile.TemporaryDirectory() as folder:
        if "problem.toml" in words:
            kind = Path(words.split()[1]).parent.name
            run(f"init {kind} {folder}/{kind}")
        return [
            run(words.format(folder=folder, size=size), settings, **caches(folder))
            for size, settings in enumerate([small, small, large])
        ]


def time_names(names):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(caches(folder))
        return measure("sweep_job.py", folder, *names)["rows"]


if __name__ == "__main__":
    wanted = sys.argv[1:]
    commands = [c for c in COMMANDS if not wanted or {c, c.split()[0]} & set(wanted)]
    rows = {f"feinv {command}": time_command(*COMMANDS[command]) for command in commands}
    names = [name for name in wanted if name not in {*COMMANDS, "run"}]
    if names or not wanted:
        rows = time_names(names) | rows
    table(
        ["", "First (s)", "Small (s)", "Large (s)", "Large / small"],
        [[f"`{name}`", *seconds, seconds[2] / seconds[1]] for name, seconds in rows.items()],
    )
