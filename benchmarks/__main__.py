"""Measure speed and growth, each beside its baseline, and print a Markdown table.

    python -m benchmarks [ROW ...] [--dir DIR]

Run it on an idle machine. DIR keeps the synthetic sites, which take some gigabytes.
"""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

ROWS = {
    "answers": "answers",
    "answers_at_scale": "answers",
    "year": "networks",
    "bert": "networks",
    "stream": "jobs",
    "build": "jobs",
    "embed": "jobs",
    "study": "study",
    "boosting": "study",
    "growth": "growth",
    "giant": "growth",
    "vocabulary": "growth",
    "gpu": "gpu",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {', '.join(ROWS)}")
    parser.add_argument("--dir", type=Path, help="default: a temporary folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    print(
        f"On {os.cpu_count()} cores.\n\n| Work | phevec | Baseline | Ratio | Target |\n| --- | --- | --- | --- | --- |"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.rows or ROWS:
            for cells in getattr(import_module(f"benchmarks.{ROWS[name]}"), name)(
                (arguments.dir or Path(scratch)).resolve()
            ):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
