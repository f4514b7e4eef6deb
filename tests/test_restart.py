"""A job that is signalled, killed and resumed ends as an unbroken one does."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from support import ROOT, nodal

import feinv
from feinv.cli.main import main


def wait_for(condition, job):
    while not condition():
        assert job.poll() is None
        time.sleep(0.01)


def test_chains_killed_on_two_ranks_go_on_on_one(tmp_path, monkeypatch, caplog):
    def cli(*words):
        monkeypatch.setattr(sys, "argv", ["feinv", *map(str, words)])
        assert main() == 0

    cli("init", "volterra", tmp_path)
    settings = "mesh.cells=20", "solve.method=mcmc", "solve.chains=2", "solve.draws=100"
    run = ["run", tmp_path / "problem.toml", "--resume", *(f"--set={s}" for s in settings), "--out"]
    out = tmp_path / "broken"
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "feinv", *run, out]
    job = psutil.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL)
    try:
        wait_for((out / "started.json").exists, job)
        wait_for(lambda: job.send_signal(signal.SIGUSR1) or (out / "checkpoint.npz").exists(), job)
    finally:
        for process in job, *job.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        job.wait()
    assert not (out / "summary.json").exists()

    cli(*run, out)
    assert "resuming from" in caplog.text
    cli(*run, tmp_path / "unbroken")
    resumed, unbroken = (nodal(feinv.load(f)["mean"])[1] for f in (out, tmp_path / "unbroken"))
    np.testing.assert_allclose(resumed, unbroken, atol=1e-6)


@pytest.mark.parametrize("is_late", [False, True])
def test_the_slurm_script_requeues_only_at_the_time_limit(tmp_path, is_late):
    """Slurm's commands are stand-ins that note how they were called."""
    late = "kill -USR1 $PPID; until [ -s scontrol.log ]; do sleep 0.05; done;" if is_late else ""
    for name, body in {"srun": f"{late} exit 3", "scancel": "", "scontrol": ""}.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" > {name}.log\n{body}\n')
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_JOB_ID": "7", "FEINV_GRACE": "0"}
    command = ["bash", ROOT / "docker/job.slurm", "p.toml", "out"]
    status = subprocess.run(command, cwd=tmp_path, env=variables, timeout=60).returncode
    calls = {path.stem: path.read_text().strip() for path in tmp_path.glob("*.log")}
    assert calls.pop("srun") == "--mpi=pmi2 feinv run p.toml --out out --resume"
    requeued = 0, {"scancel": "--signal=USR1 7", "scontrol": "requeue 7"}
    assert (status, calls) == (requeued if is_late else (3, {}))
