"""``python -m feinv``."""

import sys

from feinv.cli.main import main

sys.exit(main())
