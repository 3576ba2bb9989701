"""`python -m pyconv`, the same as the `pyconv` command."""

import sys

from ._cli import main

sys.exit(main())
