"""The Markdown table that a benchmark prints."""

from collections.abc import Iterable, Sequence


def print_rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row appears as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)
