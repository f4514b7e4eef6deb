"""Bayesian inverse problems on finite-element meshes.

The public names are listed in ``__init__.pyi`` and imported on first use.
"""

import lazy_loader

from feinv.core.abort import end_all_ranks_on_error

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# On import, because a script can fail on one rank before its first call to feinv.
end_all_ranks_on_error()
