"""pyEIT's side of benchmarks/eit.py: ELEMENTS STEPS."""

import sys

import numpy as np
from eit import disturbed, two_discs
from harness import Report
from pyeit import mesh as meshing
from pyeit.eit import protocol
from pyeit.eit.jac import JAC

elements, steps = map(int, sys.argv[1:])
report = Report()
mesh = meshing.create(16, h0=np.sqrt(4 * np.pi / (np.sqrt(3) * elements)))
truth = two_discs(mesh.node[mesh.element].mean(axis=1).T)
solver = JAC(mesh, protocol.create(16, dist_exc=1, step_meas=1, parser_meas="std"))
solver.is_ready = True  # setup() would spend a step's time on a matrix that gn() never uses
data = disturbed(solver.fwd.solve_eit(truth))
damping = {"p": 0.25, "lamb": 1.0, "lamb_decay": 0.1, "lamb_min": 1e-3, "method": "lm"}
with report.stage("steps"):
    estimate = solver.gn(data, x0=np.ones_like(truth), maxiter=steps, gtol=0, **damping)
error = np.linalg.norm(estimate - truth) / np.linalg.norm(truth)
report.update(elements=len(truth), steps=steps, error=error)
report.emit()
