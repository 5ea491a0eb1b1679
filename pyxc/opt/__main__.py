"""`python -m pyxc.opt`."""

import sys

from pyxc.opt.cli import main

sys.exit(main())
