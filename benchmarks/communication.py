"""Counts the messages of one conjugate-gradient step of the backward-heat posterior.

./run python benchmarks/communication.py

The step applies K C Kᵀ and the preconditioner to one column; a block multiplies the bytes, but
not the counts. PETSc's own two reductions of one number each come on top.
"""

import collections
import sys

import heat_problem as problem
import numpy as np
from harness import Report, measure, table

CELLS = 128


def count():
    from dolfinx import fem, mesh
    from mpi4py import MPI

    import feinv
    from feinv.core import parallel

    tally = collections.Counter()

    class Counting(MPI.Intracomm):
        def Allreduce(self, sent, received, *arguments, **options):
            tally.update(reductions=1, reduced_bytes=received.nbytes)
            super().Allreduce(sent, received, *arguments, **options)

        def Alltoallv(self, sent, received):
            counts = sent[1][0] if isinstance(sent[1], tuple) else sent[1]
            tally.update(exchanges=1, sent_bytes=8 * int(np.sum(counts)))
            super().Alltoallv(sent, received)

    world = MPI.COMM_WORLD
    parallel._lasting[tuple(range(world.size))] = Counting(world.Dup())
    V = fem.functionspace(mesh.create_unit_square(world, CELLS, CELLS), ("Lagrange", 1))
    forward = feinv.PointValues(V, problem.sensors("grid")) @ feinv.Heat(V, problem.TIME)
    prior = feinv.EllipticField(V, problem.GAMMA, problem.DELTA)
    data = problem.noisy(forward(problem.truth))
    basis = feinv.posterior(feinv.Problem(forward, data, problem.NOISE, prior)).basis
    tally.clear()
    basis._apply(basis._precondition(forward.codomain.read(data, "data")))
    Report(**{key: max(world.allgather(tally[key])) for key in KEYS}).emit(world)


KEYS = "reductions", "reduced_bytes", "exchanges", "sent_bytes"
if sys.argv[1:] == ["count"]:
    count()
else:
    reports = {ranks: measure("communication.py", "count", ranks=ranks) for ranks in (2, 4, 8, 16)}
    rows = [[ranks, *(report[key] for key in KEYS)] for ranks, report in reports.items()]
    table(["Ranks", "Reductions", "Bytes reduced", "Exchanges", "Bytes sent by a rank"], rows)
