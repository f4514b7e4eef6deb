from .core.errors import ConvergenceError as ConvergenceError
from .core.errors import FeinvError as FeinvError
from .core.errors import InputError as InputError
from .core.vector_gaussian import Gaussian as Gaussian
from .fem.points import evaluate as evaluate
from .fem.space import L2 as L2
from .forward.fredholm import Fredholm as Fredholm
from .forward.heat import Heat as Heat
from .forward.level_set import LevelSet as LevelSet
from .forward.point_values import PointValues as PointValues
from .forward.pointwise import Pointwise as Pointwise
from .forward.radon import Radon as Radon
from .forward.volterra import Volterra as Volterra
from .inference.map_estimate import map_estimate as map_estimate
from .inference.posterior import posterior as posterior
from .inference.problem import Problem as Problem
from .io.meshes import read_mesh as read_mesh
from .io.plots import plot as plot
from .io.results import load as load
from .io.results import save as save
from .io.tables import read_table as read_table
from .priors.elliptic import EllipticField as EllipticField
from .priors.elliptic import MaternField as MaternField
from .priors.kernel import KernelField as KernelField
from .priors.white import WhiteField as WhiteField

__version__: str
