"""What all demos share: their command line, and writing their results."""

import argparse
import json
import re
import sys
from pathlib import Path

from mpi4py import MPI

import feinv

NAME = Path(sys.argv[0]).stem


class Parser(argparse.ArgumentParser):
    """Takes --out and --quick, and leaves PETSc's options (-feinv_heat_ksp_view) to PETSc."""

    def __init__(self, description):
        super().__init__(description=description, formatter_class=argparse.RawTextHelpFormatter)
        self.add_argument("--out", type=Path, default=Path("out", NAME), help="folder for results")
        self.add_argument("--quick", action="store_true", help="a small size, done in seconds")

    def parse_args(self):
        ours, may_be_value = [], False
        for word in sys.argv[1:]:
            is_petsc = bool(re.match(r"-[a-z]\w", word))
            if not is_petsc and (word.startswith("--") or not may_be_value):
                ours.append(word)
            may_be_value = is_petsc
        return super().parse_args(ours)


def finish(arguments, figure, summary, **fields):
    """Write the figure, the fields and summary.json, and print the summary. Collective."""
    out = arguments.out
    feinv.save(out, overwrite=True, **fields)
    if MPI.COMM_WORLD.rank == 0:
        figure.savefig(out / f"{NAME}.png", dpi=130)
        text = json.dumps(summary, indent=2, default=lambda array: array.tolist())
        (out / "summary.json").write_text(text + "\n")
        print(f"{text}\nResults are in {out}")
