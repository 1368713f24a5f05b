"""``python -m tle``."""

import sys

from tle.cli import main

sys.exit(main())
