"""Finds resistive and conductive objects in a tank of water by electrical impedance tomography.

    ∇·σ∇u = 0,   u + z σ ∂u/∂n = U on each electrode,   σ = σ₀ (1 + m)/(1 − m)

The contrast m is nearly −1 where a Matérn field φ is below −1, nearly 1 where φ is above 1, and
0 between; the voltages are nearly linear in it. A frame of water alone gives σ₀ and the noise.
Lengths are in tank radii. segmentation.npy holds 0 for water, 1 for resistive, 2 for conductive.

Data: Räsänen et al., Kuopio Tomography Challenge 2023, doi:10.5281/zenodo.10986692 (CC BY 4.0),
or Hauptmann et al., arXiv:1704.01178 (KIT4). Without a file, the demo simulates a frame.
"""

import common
import numpy as np
from dolfinx import fem
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from scipy import ndimage

import feinv

LEAST_PIXELS = 250
COLOURS = ListedColormap(["whitesmoke", "steelblue", "firebrick"])


def reconstruct(readings, reference, cell_size=1 / 16):
    """The conductivity, φ and the segmentation."""
    tank = readings.tank(cell_size=cell_size)
    V = fem.functionspace(tank.mesh, ("Lagrange", 1))
    eit = feinv.eit_difference(V, tank, readings, reference)
    contrast = feinv.LevelSet(V, values=[-0.964, 0, 0.905], thresholds=[-1, 1], width=0.2)
    material = feinv.Pointwise(V, lambda m: eit.forward.background * (1 + m) / (1 - m)) @ contrast

    def std(x):  # small near the wall, where errors of the electrodes would pass for objects
        return 0.35 * np.minimum(1, (1.05 - np.hypot(x[0], x[1])) / 0.3)

    prior = feinv.MaternField(V, std, length=1)
    problem = feinv.Problem(eit.forward @ material, eit.data, eit.noise, prior)
    phi = feinv.map_estimate(problem, tolerance=0.05).value

    image = feinv.to_image(phi, 256, extent=(-1, 1, -1, 1), outside=0)
    segmentation = without_specks(image < -1) + 2 * without_specks(image > 1)
    return material(phi), phi, segmentation.astype(np.uint8)


def without_specks(mask):
    parts, _ = ndimage.label(mask)
    return mask & (np.bincount(parts.ravel()) >= LEAST_PIXELS)[parts]


def simulate(cell_size):
    """Frames with a plastic and a metal disc, and without."""

    def objects(x):
        plastic, metal = np.hypot(x[0] + 0.4, x[1] - 0.2), np.hypot(x[0] - 0.3, x[1] + 0.4)
        return np.select([plastic < 0.3, metal < 0.25], [0.001, 100], 1)

    tank = feinv.tank(16, cell_size=cell_size)
    eit = feinv.EIT(fem.functionspace(tank.mesh, ("DG", 0)), tank, withheld=False)
    noise = 5e-4 * np.random.default_rng(0).standard_normal((2, 16, 16))
    frames = np.reshape([eit(objects), eit(1.0)], noise.shape) + noise
    return [feinv.EITReadings(eit.currents, eit.measurements, frame) for frame in frames]


if __name__ == "__main__":
    parser = common.Parser(__doc__)
    parser.add_argument("data", nargs="?", help="a .mat file; withheld readings are NaN")
    parser.add_argument("--reference", help="a .mat file measured with water alone")
    args = parser.parse_args()
    if bool(args.data) != bool(args.reference):
        parser.error("a data file and --reference go together")
    size = 1 / 8 if args.quick else 1 / 16
    frames = map(feinv.read_eit, [args.data, args.reference]) if args.data else simulate(size / 2)
    conductivity, phi, segmentation = reconstruct(*frames, size)

    figure = Figure(figsize=(9, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    feinv.plot(φ=phi, ax=left)
    right.imshow(segmentation, extent=(-1, 1, -1, 1), cmap=COLOURS, vmin=0, vmax=2)
    right.set_title("resistive (blue), conductive (red)")
    summary = {
        "resistive_objects": ndimage.label(segmentation == 1)[1],
        "conductive_objects": ndimage.label(segmentation == 2)[1],
    }
    common.finish(args, figure, summary, conductivity=conductivity, level_set=phi)
    if phi.function_space.mesh.comm.rank == 0:
        np.save(args.out / "segmentation.npy", segmentation)
