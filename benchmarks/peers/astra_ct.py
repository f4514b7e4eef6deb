"""ASTRA's CPU fan-beam projector and SIRT, on the problem of ../ct.py, which it also writes out."""

import sys

import astra
import numpy as np
from harness import Report
from skimage.data import shepp_logan_phantom
from skimage.transform import resize

path, n = sys.argv[1], int(sys.argv[2])
truth = resize(shepp_logan_phantom(), (n, n)).astype(np.float32)
angles = np.arange(120) * np.pi / 60

report = Report(version=astra.__version__)
with report.stage("setup"):
    rays = astra.create_proj_geom("fanflat", 2.0, 3 * n // 2, angles, 2 * n, 2 * n)
    operator = astra.OpTomo(
        astra.create_projector("line_fanflat", rays, astra.create_vol_geom(n, n))
    )
clean = operator.FP(truth)
noise = 0.01 * clean.max()
data = (clean + noise * np.random.default_rng(0).standard_normal(clean.shape)).astype(np.float32)
with report.stage("solve"):
    image = operator.reconstruct("SIRT", data, iterations=200, extraOptions={"MinConstraint": 0.0})
with report.stage("ten pairs"):
    for _ in range(10):
        operator.BP(operator.FP(truth))
np.savez(path, truth=truth, angles=angles, clean=clean, data=data, noise=noise)
report["error"] = float(np.linalg.norm(image - truth) / np.linalg.norm(truth))
report.emit()
