"""The folder of a run: what it holds already, and the results that go into it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpi4py import MPI

from feinv.cli.problem_file import ProblemFile
from feinv.core.errors import InputError
from feinv.core.parallel import together
from feinv.core.storage import Writer, require_writable, write_atomically

CHECKPOINT, STARTED, SUMMARY = "checkpoint.npz", "started.json", "summary.json"
_RESULTS = (SUMMARY, "report.html", "fit.csv", "fields.npz", "fields.vtu", "fields.csv", CHECKPOINT)


def is_finished(folder: Path, problem: ProblemFile, *, resume: bool, overwrite: bool) -> bool:
    """Whether a resumed run has nothing left to do. Raises if the run must not begin."""
    finished = False
    with together(MPI.COMM_WORLD, f"Preparing {folder}"):
        if MPI.COMM_WORLD.rank == 0:
            require_writable(folder)
            taken = [name for name in _RESULTS if (folder / name).exists()]
            is_ours = _digest_in(folder / STARTED) == problem.digest
            if taken and not overwrite and not (resume and is_ours):
                raise InputError(_refusal(folder, taken[0], resume))
            finished = resume and is_ours and _digest_in(folder / SUMMARY) == problem.digest
    return MPI.COMM_WORLD.bcast(finished)


def begin(folder: Path, problem: ProblemFile, *, resume: bool) -> None:
    """Mark the folder as this problem's, so that `--resume` may replace what a kill leaves."""
    with together(MPI.COMM_WORLD, f"Preparing {folder}"):
        is_first = MPI.COMM_WORLD.rank == 0
        if is_first and not (resume and _digest_in(folder / STARTED) == problem.digest):
            (folder / CHECKPOINT).unlink(missing_ok=True)
    write(folder, {STARTED: as_json({"format_version": 1, "problem_sha256": problem.digest})})


def withdraw_summary(folder: Path) -> None:
    """Before new fields are saved, since a summary vouches for the files beside it."""
    with together(MPI.COMM_WORLD, f"Writing to {folder}"):
        if MPI.COMM_WORLD.rank == 0:
            (folder / SUMMARY).unlink(missing_ok=True)


def write(folder: Path, files: Mapping[str, Writer]) -> None:
    """From rank 0; the files appear in this order. Collective."""
    with together(MPI.COMM_WORLD, f"Writing to {folder}"):
        if MPI.COMM_WORLD.rank == 0:
            write_atomically({folder / name: writer for name, writer in files.items()})


def as_text(text: str) -> Writer:
    return lambda path: path.write_text(text, encoding="utf-8")


def as_json(tree: Mapping[str, Any]) -> Writer:
    plain = json.loads(json.dumps(tree), parse_constant=lambda _: None)  # JSON has no NaN
    return as_text(json.dumps(plain, indent=2, ensure_ascii=False) + "\n")


def _digest_in(path: Path) -> str | None:
    try:
        return json.loads(path.read_bytes())["problem_sha256"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def _refusal(folder: Path, name: str, resume: bool) -> str:
    if resume:
        return (
            f"{folder / name} is of another problem: the settings or the input files differ. "
            "Restore them, choose another folder, or pass --overwrite to start afresh."
        )
    advice = "Pass --resume to go on, --overwrite" if name == CHECKPOINT else "Pass --overwrite"
    return f"{folder / name} exists already. {advice} to replace it, or choose another folder."
