"""`python -m phevec`, for where the `phevec` script is not on PATH."""

import sys

from phevec.jobs.cli import main

sys.exit(main())
