"""Counts the messages of one conjugate-gradient step of the backward-heat posterior.

./run python benchmarks/communication.py

The step applies K C Kᵀ and the preconditioner to one column; a block multiplies the bytes, but
not the counts. Gathers count as reductions; PETSc's own two, of one number each, come on top.
Bytes are those of the rank that sends most.
"""

import collections
import itertools
import os
import sys

import heat_problem as problem
import numpy as np
from harness import Report, measure, table

CASES = {"256², direct": (256, 256), "24³, no factor": (24, 24, 24)}
KEYS = "reductions", "reduced_bytes", "exchanges", "sent_bytes"


def count(cells):
    from dolfinx import fem, mesh
    from mpi4py import MPI

    import feinv
    from feinv.core import cholesky, parallel

    tally = collections.Counter()

    class Counting(MPI.Intracomm):
        __module__ = "mpi4py.MPI"  # petsc4py knows a communicator by its module

        def Allreduce(self, sent, received, *arguments, **options):
            tally.update(reductions=1, reduced_bytes=received.nbytes)
            super().Allreduce(sent, received, *arguments, **options)

        def Allgatherv(self, sent, received):
            tally.update(reductions=1, reduced_bytes=received[0].nbytes)
            super().Allgatherv(sent, received)

        def Alltoallv(self, sent, received):
            counts = sent[1][0] if isinstance(sent[1], tuple) else sent[1]
            tally.update(exchanges=1, sent_bytes=8 * int(np.sum(counts)))
            super().Alltoallv(sent, received)

    world, create = MPI.COMM_WORLD, mesh.create_unit_square
    if len(cells) == 3:
        create, cholesky.MOST_ENTRIES = mesh.create_unit_cube, 100_000  # as on a large mesh
    parallel._lasting[tuple(range(world.size))] = Counting(world.Dup())
    V = fem.functionspace(create(world, *cells), ("Lagrange", 1))
    sensors = feinv.PointValues(V, problem.sensors("grid", len(cells)))
    forward = sensors @ feinv.Heat(V, problem.TIME)
    prior = feinv.EllipticField(V, problem.GAMMA, problem.DELTA)
    stated = feinv.Problem(forward, np.zeros(400), problem.NOISE, prior)
    basis = feinv.posterior(stated, max_rank=4).basis
    for _ in range(8 if len(cells) == 2 else 1):  # an interface changes its method once
        tally.clear()
        basis._apply(basis._precondition(forward.codomain.read(1.0, "data")))
    Report(**{key: max(world.allgather(tally[key])) for key in KEYS}).emit(world)


if sys.argv[1:]:
    count(CASES[sys.argv[1]])
else:
    os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"  # waiting ranks sleep
    os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "100"
    rows = []
    for case, ranks in itertools.product(CASES, (2, 4, 8, 16)):
        report = measure("communication.py", case, ranks=ranks)
        rows.append([case, ranks, *(report[key] for key in KEYS)])
    table(["Mesh", "Ranks", "Reductions", "Bytes reduced", "Exchanges", "Bytes sent"], rows)
