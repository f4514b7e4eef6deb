"""The subcommands. DOLFINx is imported only once the problem file and the folder have passed."""

import time
from argparse import Namespace
from datetime import UTC, datetime

from mpi4py import MPI

import feinv
from feinv.cli import environment, folder
from feinv.cli.problem_file import read_problem
from feinv.core.errors import FeinvError, InputError
from feinv.core.parallel import together


def init(arguments: Namespace) -> None:
    from feinv.cli.samples import sample_files

    files = {}
    with together(MPI.COMM_WORLD, "Making the sample"):
        if MPI.COMM_WORLD.rank == 0:
            files = sample_files(arguments.kind)
            if taken := [name for name in files if (arguments.folder / name).exists()]:
                raise InputError(f"{arguments.folder / taken[0]} exists. Choose another folder.")
    folder.write(arguments.folder, files)
    _say(f"Wrote {', '.join(files)} in {arguments.folder}. To solve it:")
    _say(f"  feinv run {arguments.folder / 'problem.toml'} --out result")


def check(arguments: Namespace) -> None:
    problem = read_problem(arguments.problem, arguments.set)
    from feinv.cli.solving import Job

    job = Job(problem.settings)
    forward, missing = job.problem.forward, job.experiment.missing
    _say(
        f"{problem.path} is valid: {forward.domain.size:,} unknowns, "
        f"{forward.codomain.size:,} data, {missing:,} missing."
    )


def run(arguments: Namespace) -> None:
    clock = [time.perf_counter()]
    if fault := environment.launcher_fault():
        raise FeinvError(fault)
    problem, out = read_problem(arguments.problem, arguments.set), arguments.out
    if folder.is_finished(out, problem, resume=arguments.resume, overwrite=arguments.overwrite):
        _say(f"The run in {out} has finished already.")
        return
    from feinv.cli.solving import Job
    from feinv.io.report import report

    settings, job = problem.settings, Job(problem.settings)
    folder.begin(out, problem, resume=arguments.resume)
    clock.append(time.perf_counter())
    solution = job.solve(out / folder.CHECKPOINT)
    fit, choice = job.fit(solution), solution.choice
    clock.append(time.perf_counter())
    folder.withdraw_summary(out)
    feinv.save(out, overwrite=True, **solution.fields)
    clock.append(time.perf_counter())

    stages = zip(("set_up", "solve", "save"), clock, clock[1:], strict=False)
    summary = {
        "format_version": 1,
        "problem_sha256": problem.digest,
        "problem": str(problem.path),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "ranks": MPI.COMM_WORLD.size,
        "method": settings.solve.method,
        "seed": settings.solve.seed,
        "unknowns": job.problem.forward.domain.size,
        "data": {"used": len(fit.data), "missing": job.experiment.missing, **fit.figures},
        "alpha": {"value": choice.alpha, "rule": choice.rule, "is_interior": choice.is_interior},
        "convergence": solution.convergence,
        "timings": {name: round(end - start, 3) for name, start, end in stages},
        "settings": settings.model_dump(mode="json", exclude_unset=True),
        "versions": environment.versions(),
    }
    page = report(settings.title or problem.path.name, solution.shown, fit, choice, summary)
    files = {"fit.csv": fit.write, "report.html": folder.as_text(page)}
    folder.write(out, {**files, folder.SUMMARY: folder.as_json(summary)})
    _say(f"Done in {time.perf_counter() - clock[0]:.1f} s. Open {out / 'report.html'}")


def info(_: Namespace) -> None:
    for name, version in environment.versions().items():
        _say(f"{name:9} {version}")
    _say(f"{'ranks':9} {MPI.COMM_WORLD.size}")
    _say("\n".join(f"problem: {fault}" for fault in environment.faults()) or "No problems found.")


def _say(text: str) -> None:
    if MPI.COMM_WORLD.rank == 0:
        print(text, flush=True)
