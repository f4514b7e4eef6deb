"""The holes in an acrylic disc, from X-rays over a narrow arc.

    chord of the disc − path through acrylic = ∫ u ds + noise,    u = 1/(1 + exp(−φ)),

along each ray. The level set φ has a Matérn prior, and the holes are where its MAP estimate is
positive. Writes segmentation.npy: 512×512 pixels, 1 for acrylic, row 0 on top.

Data: Meaney, Silva de Moura and Siltanen, Helsinki Tomography Challenge 2022,
doi:10.5281/zenodo.6984868, CC BY 4.0. Without a file, a scan over 40° is simulated.
"""

import common
import numpy as np
import scipy.io
from matplotlib.figure import Figure
from mpi4py import MPI

import feinv

EXTENT = 256 * 0.1483223 * np.array([-1, 1, -1, 1])  # of the challenge's images, in mm

parser = common.Parser(__doc__)
parser.add_argument("scan", nargs="?", help="a full or limited HTC2022 .mat file")
parser.add_argument("--arc", type=float, help="use only so many degrees of the scan")
parser.add_argument("--start", type=float, help="the arc's first angle; by default the scan's")
parser.add_argument("--truth", help="the scan's _recon_fbp_seg.mat file, to score against")
args = parser.parse_args()
if args.start is not None and args.arc is None:
    parser.error("--start needs --arc")


def simulate():
    """A scan of round holes, hardened as the real ones are, and the true segmentation."""
    angles = np.radians(np.arange(0, 40.1, 0.5))
    rays = feinv.fan_beam(angles, 560, 0.2, 410.66, 143.08)
    blank = feinv.Scan(np.zeros((len(angles), 560)), angles, *rays)
    x, y = np.meshgrid(*np.linspace(EXTENT[[0, 3]], EXTENT[[1, 2]], 1025)[1::2].T)
    paths, image = 0, 0
    for sign, *centre, r in (1, 1, -1, 34.87), (-1, -14, 8, 7), (-1, 4, -15, 9), (-1, 15, 12, 5):
        paths += sign * 2 * np.sqrt(np.maximum(r**2 - blank.offsets(centre) ** 2, 0))
        image += sign * (np.hypot(x - centre[0], y - centre[1]) < r)
    p = np.linspace(0, 3, 300)
    p = np.interp(paths, 23.9 * p + 1.653 * p**3, p)
    p += 0.015 + 0.004 * np.exp(p / 2) * np.random.default_rng(0).standard_normal(p.shape)
    return feinv.Scan(p, angles, *rays), image


scan, truth = (feinv.read_scan(args.scan), None) if args.scan else simulate()
if args.truth:
    truth = scipy.io.loadmat(args.truth)["reconFullFbpSeg"]
if args.arc is not None:
    scan = scan.arc(args.arc, args.start)

disc = feinv.HollowDisc(scan, cell_size=2.0 if args.quick else 0.75)
prior = feinv.MaternField(disc.V, std=7.0, length=9.0, smoothness=3)
best = feinv.map_estimate(feinv.Problem(disc, disc.data, disc.noise, prior), tolerance=0.01)
segmentation = disc.segmentation(best.value, 512, EXTENT)

summary = {"views": len(scan.angles), "centre": disc.centre, "cost": best.cost}
images = {"Sinogram": scan.sinogram, "Segmentation": segmentation}
if truth is not None:
    summary["matthews"], images["Truth"] = feinv.matthews(segmentation, truth), truth
figure = Figure(figsize=(4 * len(images), 4.2), layout="constrained")
for ax, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
    ax.imshow(image, cmap="gray", extent=(0, 1, 0, 1))
    ax.set(title=title, xticks=[], yticks=[])
common.finish(args, figure, summary, level_set=best.value)
if MPI.COMM_WORLD.rank == 0:
    np.save(args.out / "segmentation.npy", segmentation)
