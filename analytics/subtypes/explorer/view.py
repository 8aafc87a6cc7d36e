"""What a figure or a table of the explorer is drawn from."""

from dataclasses import dataclass
from textwrap import shorten

import pandas as pd

from phevec.analytics.pages.charts import colour
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.disclosure import Disclosure
from phevec.analytics.subtypes.settings import SubtypeSettings


@dataclass(frozen=True)
class View:
    analysis: Analysis
    settings: SubtypeSettings
    cells: Disclosure

    @property
    def shown(self) -> pd.DataFrame:
        """The profiles of the subtypes that are large enough to describe."""
        profiles = self.analysis.profiles
        return profiles[profiles["n_cases"] >= self.cells.minimum]

    def title(self, subtype: int, width: int = 70) -> str:
        return f"Subtype {subtype}: {clipped(self.analysis.profiles['label'].iloc[subtype - 1], width)}"


def colour_of(subtype: int) -> str:
    return colour(int(subtype) - 1)


def clipped(text: str, width: int) -> str:
    short = shorten(text, width, placeholder="\N{HORIZONTAL ELLIPSIS}")
    return short if len(short) > 1 else text[:width]
