"""`phevec pool`: combine sites' results in one page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from phevec.analytics.multisite import result_files
from phevec.analytics.multisite.destination import replace_file, require_replaceable_file
from phevec.analytics.multisite.pages import pooled_report
from phevec.analytics.multisite.pooling import Network
from phevec.analytics.multisite.summary import network_summary
from phevec.errors import InputError, SettingsError

ARGUMENTS = {
    "directories": {"nargs": "+", "metavar": "DIR"},
    "--out": {"metavar": "FILE", "help": "default: pooled.html"},
}

MAX_SITES = 200


@dataclass(frozen=True)
class Pooling:
    report: Path
    summary: str
    estimates: pd.DataFrame = field(repr=False, compare=False)
    """Every pooled figure, with its interval and heterogeneity."""

    def __str__(self) -> str:
        return f"{self.summary}\nReport: {self.report}"


def pool(directories: Sequence[str | Path] | str | Path, *, out: str | Path = "pooled.html") -> Pooling:
    """Pool the folders that `validate` wrote at one or more sites. It needs no site file, warehouse or Java."""
    folders = [directories] if isinstance(directories, str | Path) else directories
    if not folders:
        raise SettingsError("Name at least one folder of results.")
    if len(folders) > MAX_SITES:
        raise InputError(f"That is more than {MAX_SITES} sites, the most that one page can hold.")
    file = Path(out).expanduser().resolve()
    network = Network([result_files.read(Path(folder).expanduser()).with_home_recognised() for folder in folders])
    require_replaceable_file(file, is_pooled_page, "pooled page")
    replace_file(file, pooled_report(network).encode())
    return Pooling(file, network_summary(network), network.estimates)


def is_pooled_page(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"<!-- phevec pool -->" in stream.read(2**14)
