"""Runs the command line, as `python -m fusewright`."""

import sys

from ._cli import main

sys.exit(main())
