"""Kills `feinv run` at random moments, resumes it each time, and compares with an unbroken run.

python benchmarks/kill_and_resume.py [--method map|mcmc] [--kills 20]
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import meshio
import numpy as np
import psutil

FEINV = [sys.executable, "-m", "feinv"]
SETTINGS = {
    "map": ("eit", "solve.tolerance=1e-10", "mesh.tank.cell_size=0.07"),
    "mcmc": ("volterra", "solve.method=mcmc", "mesh.cells=50", "solve.chains=2", "solve.draws=300"),
}


def start(job, out, overrides, ranks):
    options = [f"--set={text}" for text in (*overrides, "solve.checkpoint_seconds=0")]
    command = [*FEINV, "run", job / "problem.toml", "--out", out, "--resume", *options]
    return psutil.Popen(["mpiexec", "-n", str(ranks), *command], stdout=subprocess.DEVNULL)


def wait_for_progress(run, out):
    """Until it has marked the folder and so begins to solve, since a kill before that is dull."""
    since, marker = time.time(), out / "started.json"
    while run.poll() is None and not (marker.exists() and marker.stat().st_mtime >= since):
        time.sleep(0.005)


def assert_whole(out):
    for path in out.glob("[!.]*"):
        if path.suffix == ".npz":
            dict(np.load(path))  # checks each entry's CRC
        elif path.suffix == ".json":
            json.loads(path.read_text())
        elif path.suffix == ".vtu":
            meshio.read(path)
        else:
            assert path.read_text().endswith(("\n", "</html>")), path


def estimate(out):
    view = meshio.read(out / "fields.vtu")
    values = view.point_data.get("map", view.point_data.get("mean"))
    return values[np.lexsort(view.points.round(10).T)]


def trial(folder, method, kills, seed=0):
    """The number of kills, and the largest relative difference from the unbroken run."""
    (kind, *overrides), job, dice = SETTINGS[method], folder / "job", random.Random(seed)
    subprocess.run([*FEINV, "init", kind, job], check=True, stdout=subprocess.DEVNULL)
    assert start(job, folder / "unbroken", overrides, 1).wait() == 0
    expected = estimate(folder / "unbroken")
    seconds = json.loads((folder / "unbroken/summary.json").read_text())["timings"]["solve"]

    done, differences = 0, []
    while done < kills or not differences:
        out = folder / f"broken-{len(differences)}"
        while not (out / "summary.json").exists():
            run = start(job, out, overrides, dice.choice([1, 2]))
            wait_for_progress(run, out)
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                assert run.wait(dice.uniform(0, seconds + 0.5) if done < kills else None) == 0
                break
            for process in run, *run.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            run.wait()
            done += 1
            assert_whole(out)
        differences.append(np.abs(estimate(out) - expected).max() / np.abs(expected).max())
    return done, len(differences), max(differences)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=SETTINGS, default="map")
    parser.add_argument("--kills", type=int, default=20)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        kills, runs, difference = trial(Path(name), args.method, args.kills)
    print(f"{kills} kills in {runs} runs; no damaged file; largest difference {difference:.1e}")
