"""A slice of a tooth from a few parallel-beam views, with the uncertainty of each pixel.

    −log(counts/white) = ∫ attenuation ds + noise,

along each ray, under a Matérn prior. Lengths are in detector elements. The data inform a thousand
directions and more; where those are too many to list, the standard deviation is estimated, and
comes with its standard error.

Data: tooth.h5 of TomoPy, Argonne National Laboratory. Without a file, a scan is simulated.
"""

import common
import numpy as np
from dolfinx import fem, mesh
from mpi4py import MPI

import feinv

parser = common.Parser(__doc__)
parser.add_argument("scan", nargs="?", help="a Data Exchange .h5 file")
parser.add_argument("--cells", type=int, default=80, help="along each side of the mesh")
parser.add_argument("--every", type=int, default=6, help="use only every so-manyth view")
parser.add_argument("--width", type=float, default=400, help="of the mesh, about the axis")
parser.add_argument("--noise", type=float, default=0.02, help="of a binned line integral")
args = parser.parse_args()
cells = 16 if args.quick else args.cells


def simulate():
    """A dense disc with a cavity."""
    angles = np.radians(np.arange(180))
    rays = feinv.parallel_beam(angles, 640, 1.0, axis=295.5)
    blank = feinv.Scan(np.zeros((180, 640)), angles, *rays)
    outer, cavity = (
        2 * np.sqrt(np.maximum(radius**2 - blank.offsets(centre) ** 2, 0))
        for centre, radius in [((10, -20), 140), ((-30, 10), 45)]
    )
    noise = 0.03 * np.random.default_rng(0).standard_normal(outer.shape)
    return feinv.Scan(0.006 * (outer - cavity) + noise, angles, *rays)


scan = (feinv.read_scan(args.scan) if args.scan else simulate()).without_air()
scan = scan.binned(detectors=max(1, round(args.width / cells)))
used = np.abs(scan.offsets((0, 0))) < args.width / 2
used[np.arange(len(used)) % args.every > 0] = False

corners = args.width / 2 * np.array([(-1, -1), (1, 1)])
square = mesh.create_rectangle(MPI.COMM_WORLD, corners, (cells, cells), mesh.CellType.quadrilateral)
V = fem.functionspace(square, ("Lagrange", 1))
radon = feinv.Radon(V, scan.starts[used], scan.ends[used])
prior = feinv.MaternField(V, std=0.003, length=args.width / 4)
post = feinv.posterior(feinv.Problem(radon, scan.sinogram[used], args.noise, prior))

std, error = post.std(), post.std_error()
stds, errors = (feinv.to_image(field, cells) for field in (std, error))
summary = {
    "rays": used.sum(),
    "misfit": post.misfit,
    "rank": post.rank,
    "median std": np.median(stds),
    "largest relative error of std": (errors / stds).max(),
}
common.finish(args, feinv.plot(post), summary, mean=post.mean, std=std, std_error=error)
