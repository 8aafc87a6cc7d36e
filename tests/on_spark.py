"""`python on_spark.py COMMAND ... + COMMAND ...`: run commands with every step on Spark, as a large site's are."""

import sys
from itertools import groupby
from unittest.mock import patch

from phevec.jobs.cli import main

THRESHOLDS = (
    "phevec.modeling.serving.vectors.MAX_EVENTS_IN_PROCESS",
    "phevec.warehouse.parcels.MAX_BYTES_IN_PLAN",
)
# Each table that is validated on Spark costs seconds, so only the largest are.
VALIDATED_ABOVE = 50_000

if __name__ == "__main__":
    for name in THRESHOLDS:
        patch(name, 0).start()
    patch("phevec.warehouse.publish.MAX_ROWS_IN_PROCESS", VALIDATED_ABOVE).start()
    for is_separator, words in groupby(sys.argv[1:], "+".__eq__):
        if not is_separator and (code := main(list(words))):
            sys.exit(code)
