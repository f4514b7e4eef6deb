"""Scores demos/ct_limited_angle.py: python benchmarks/ct_scores.py [DATA_FOLDER] [--picture PNG].

With the folder, the four measured discs are cut to arcs at three start angles. Without it, discs
with many small and angular holes are simulated. The demo itself is run, in this one process.
"""

import argparse
import contextlib
import io
import json
import runpy
import sys
import tempfile
import time
from pathlib import Path

import ct_phantoms
import numpy as np
import scipy.io
from harness import table
from matplotlib.figure import Figure

DEMO = Path(__file__).parents[1] / "demos" / "ct_limited_angle.py"
TARGETS, ARCS, STARTS = ("ta", "tb", "tc", "td"), (90, 60, 30), (0, 110, 235)


def run(folder, scan, truth, *options):
    """The demo's score, seconds and segmentation."""
    sys.argv = [str(word) for word in (DEMO, scan, "--truth", truth, "--out", folder, *options)]
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(DEMO))
    seconds = time.process_time() - start
    score = json.loads((folder / "summary.json").read_text())["matthews"]
    print(Path(scan).stem, *options, f"{score:.4f}", file=sys.stderr)
    return score, seconds, np.load(folder / "segmentation.npy")


def measured(folder, data, picture):
    figure, rows = Figure(figsize=(8, 8.6), layout="constrained"), []
    axes = figure.subplots(len(ARCS) + 1, len(TARGETS), subplot_kw={"xticks": [], "yticks": []})
    for arc, panels in zip(ARCS, axes[1:], strict=True):
        results = []
        for name, panel, top in zip(TARGETS, panels, axes[0], strict=True):
            scan, truth = (data / f"htc2022_{name}_full{end}.mat" for end in ("", "_recon_fbp_seg"))
            runs = [run(folder, scan, truth, "--arc", arc, "--start", start) for start in STARTS]
            results.append(np.mean([result[:2] for result in runs], axis=0))
            top.imshow(scipy.io.loadmat(truth)["reconFullFbpSeg"], cmap="gray")
            top.set_title(f"{name}: truth")
            panel.imshow(runs[0][2], cmap="gray")
            panel.set_title(f"{arc}°: {runs[0][0]:.3f}")
        scores, seconds = np.transpose(results)
        rows.append([f"{arc}°", *(f"{s:.4f}" for s in (*scores, scores.mean())), seconds.mean()])
    table(["Arc", *TARGETS, "Mean", "CPU seconds"], rows)
    if picture:
        credit = (
            "Data: Meaney, Silva de Moura, Siltanen, Helsinki Tomography Challenge 2022 (CC BY 4.0)"
        )
        figure.supxlabel(credit, fontsize=9)
        figure.savefig(picture, dpi=90)


def simulated(folder):
    rows, scan, truth = [], folder / "scan.mat", folder / "truth.mat"
    for family in ct_phantoms.scattered, ct_phantoms.honeycomb:
        for arc in 40, 30:
            scores = []
            for seed in range(3):
                contents, image = ct_phantoms.simulate(family, seed, arc)
                scipy.io.savemat(scan, contents)
                scipy.io.savemat(truth, {"reconFullFbpSeg": image})
                scores.append(run(folder / "out", scan, truth)[0])
            rows.append([family.__name__, f"{arc}°", np.mean(scores), min(scores)])
    table(["Holes", "Arc", "Mean", "Worst"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()
    sys.path.insert(0, str(DEMO.parent))
    with tempfile.TemporaryDirectory() as name:
        measured(Path(name), args.data, args.picture) if args.data else simulated(Path(name))
