"""Matplotlib figures as inline SVG, in the pages' style."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure, SubplotParams
from matplotlib.rcsetup import cycler

from phevec.analytics.pages.palette import INK, MUTED, PALETTE, RULE, colour

__all__ = ["INK", "MUTED", "PALETTE", "RULE", "Chart", "chart", "colour"]

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    # Users' text is never read as a formula.
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "savefig.dpi": 160,
}


@dataclass(frozen=True)
class Chart:
    figure: Figure
    description: str

    def svg(self) -> Markup:
        """Call it inside the `chart` block. On a log axis, set a plain tick formatter: the default writes formulas."""
        text = StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self.figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
        body = text.getvalue()
        # Matplotlib's style element would apply to the whole page, and its group ids would repeat across charts.
        body = re.sub(r"<style.*?</style>", "", body[body.index("<svg") + len("<svg") :], count=1, flags=re.DOTALL)
        body = re.sub(r'<g id="[\w.]+"', "<g", body)
        return Markup('<svg class="chart" role="img" aria-label="{}"').format(self.description) + Markup(body)


@contextmanager
def chart(
    description: str, width: float = 10.1, height: float = 3.6, margins: dict[str, float] | None = None
) -> Iterator[Chart]:
    """A figure of this size in inches; 10.1 fills the page. `description` is what a screen reader says.

    With fixed `margins`, as in `SubplotParams`, it is drawn in half the time that fitting its layout takes.
    """
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": description})
        # The browser draws the text, with fonts that have the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        layout: dict[str, Any] = {"subplotpars": SubplotParams(**margins)} if margins else {"layout": "constrained"}
        yield Chart(Figure(figsize=(width, height), **layout), description)
