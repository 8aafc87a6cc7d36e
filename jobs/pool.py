"""`phevec pool`: combine sites' results in one page."""

from collections.abc import Sequence
from pathlib import Path

from phevec.analytics.multisite.pooling.run import Pooling, pool_folders
from phevec.analytics.multisite.results.files import ParsedTable
from phevec.etl.sources.text_table import find_layout

ARGUMENTS: dict[str, dict] = {
    "directories": {"nargs": "+", "metavar": "DIR"},
    "--out": {"metavar": "FILE", "help": "default: pooled.html"},
}


def pool(directories: Sequence[str | Path] | str | Path, *, out: str | Path = "pooled.html") -> Pooling:
    """Pool the folders that `validate` wrote at one or more sites. It needs no site file, warehouse or Java."""
    return pool_folders([directories] if isinstance(directories, str | Path) else directories, out, parse_resaved)


def parse_resaved(text: str, names: Sequence[str], place: str) -> ParsedTable:
    """A reviewer may have saved the table again, with title lines or another separator."""
    layout = find_layout(text, names, place)
    return layout.columns, layout.rows(text, place)
