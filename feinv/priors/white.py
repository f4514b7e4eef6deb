"""White noise on a mesh."""

from dolfinx import fem

from feinv.core import checks
from feinv.core.gaussian import White
from feinv.fem.space import Field, as_space


class WhiteField(White):
    """The Gaussian with covariance std² I in L².

    Its mean over a region R has variance std²/|R|, so nodal values vary more on a finer mesh. As a
    prior it gives Tikhonov regularisation.
    """

    def __init__(self, V: fem.FunctionSpace, std: float, mean: Field = 0.0) -> None:
        space = as_space(V)
        super().__init__(space, checks.positive("std", std), space.read(mean, "mean"))
