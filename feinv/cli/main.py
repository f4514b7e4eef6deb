"""The ``feinv`` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

import feinv

KINDS = ("fredholm", "volterra", "heat", "ct", "eit")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message} (see {self.prog} --help)")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="feinv", description="Bayesian inverse problems from problem files.")
    parser.add_argument("--version", action="version", version=f"feinv {feinv.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text)

    init = command("init", "write a problem file with sample data, which runs as it is")
    init.add_argument("kind", choices=KINDS)
    init.add_argument("folder", type=Path)
    check = command("check", "validate a problem file and its mesh and data, without solving")
    run = command("run", "solve a problem; write fields, summary.json and report.html")
    for each in check, run:
        each.add_argument("problem", type=Path, help="a TOML problem file")
        each.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="override a setting, as in --set prior.length=0.2; may be repeated",
        )
    run.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder for results")
    run.add_argument("--resume", action="store_true", help="go on from where a run in DIR stopped")
    run.add_argument("--overwrite", action="store_true", help="replace an earlier result in DIR")
    command("info", "print versions, the MPI and BLAS in use, and what is wrong with them")
    return parser


def main() -> int:
    """Run the command line; the exit status is 1 for a `FeinvError` and 2 for bad usage."""
    arguments = _parser().parse_args(_without_petsc_options(sys.argv[1:]))
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # until there is something to checkpoint
    os.environ["MPLBACKEND"] = "agg"
    try:
        from feinv.cli import commands

        getattr(commands, arguments.command)(arguments)
        return 0
    except feinv.FeinvError as error:
        _complain(str(error))
        return 1
    except MemoryError as error:  # perhaps on one rank alone
        from mpi4py import MPI

        print(f"feinv: error: Out of memory. {error}", file=sys.stderr, flush=True)
        return MPI.COMM_WORLD.Abort(1) if MPI.COMM_WORLD.size > 1 else 1


def _without_petsc_options(words: list[str]) -> list[str]:
    """Drop ``-feinv_heat_ksp_type cg`` and the like, which the solvers read for themselves."""
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if not word.startswith("-feinv_")
        and (word.startswith("--") or not before.startswith("-feinv_"))
    ]


def _complain(message: str) -> None:
    from mpi4py import MPI

    if MPI.COMM_WORLD.rank == 0:
        print(f"feinv: error: {message}", file=sys.stderr, flush=True)
    MPI.COMM_WORLD.barrier()  # a launcher may end all ranks when the first one exits
