"""Run any phevec command on a cluster: `spark-submit [Spark's options] submit.py refresh -c site.toml`."""

import sys

from phevec.jobs.cli import main

if __name__ == "__main__":
    sys.exit(main())
