"""Measure speed and growth, each beside its baseline, and print a Markdown table.

    python -m benchmarks [ROW ...] [--dir DIR]

Run it on an idle machine. DIR keeps the synthetic sites, which take some gigabytes.
"""

import argparse
import os
import tempfile
from importlib import import_module
from itertools import chain
from pathlib import Path

from benchmarks.table import print_rows

ROWS = {
    "answers": "answers",
    "answers_at_scale": "answers",
    "year": "networks",
    "bert": "networks",
    "stream": "jobs",
    "embed": "embed",
    "refresh": "embed",
    "build": "build",
    "build_peer": "build",
    "build_small": "build",
    "study": "study",
    "boosting": "study",
    "phenotyping": "phenotyping",
    "nearest": "searches",
    "matched_controls": "searches",
    "commands": "commands",
    "scale": "scale",
    "gpu": "gpu",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {', '.join(ROWS)}")
    parser.add_argument("--dir", type=Path, help="default: a temporary folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    print(f"On {os.cpu_count()} cores.\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.dir or Path(scratch)).resolve()
        rows = (getattr(import_module(f"benchmarks.{ROWS[name]}"), name)(folder) for name in arguments.rows or ROWS)
        print_rows(("Work", "phevec", "Baseline", "Ratio", "Target"), chain.from_iterable(rows))


if __name__ == "__main__":
    main()
