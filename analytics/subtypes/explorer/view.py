"""What a figure or a table of the explorer is drawn from."""

from dataclasses import dataclass
from functools import cached_property
from textwrap import shorten

import pandas as pd

from phevec.analytics.pages.charts import colour
from phevec.analytics.subtypes.enrichment import typical
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.shown import Shown


@dataclass(frozen=True, kw_only=True)
class View(Shown):
    settings: SubtypeSettings

    @cached_property
    def typical(self) -> pd.DataFrame:
        """Those of `enriched` that best mark each subtype, the best first."""
        if self.enriched.empty:
            return self.enriched
        return self.enriched.loc[typical(self.analysis.enrichment, self.cells.minimum).index]

    def title(self, subtype: int, width: int = 70) -> str:
        return f"Subtype {subtype}: {clipped(self.analysis.profiles['label'].iloc[subtype - 1], width)}"


def colour_of(subtype: int) -> str:
    return colour(int(subtype) - 1)


def clipped(text: str, width: int) -> str:
    short = shorten(text, width, placeholder="\N{HORIZONTAL ELLIPSIS}")
    return short if len(short) > 1 else text[:width]
