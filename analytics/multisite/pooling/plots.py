"""The charts of pooled results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from phevec.analytics.multisite.pooling.meta_analysis import pool_figure
from phevec.analytics.multisite.pooling.random_effects import Pooled
from phevec.analytics.pages.charts import INK, MUTED, chart, colour

_PANELS_PER_ROW, _SITES_PER_ROW = 3, 4


class Panel(NamedTuple):
    title: str
    rows: pd.DataFrame
    """One per site."""
    figure: str
    summary: Pooled | None


def forest(description: str, sites: Sequence[str], panels: Sequence[Panel]) -> Markup:
    """A line for each site and a diamond for all. A cross marks the internal AUROC."""
    columns, lines = min(len(panels), _PANELS_PER_ROW), math.ceil(len(panels) / _PANELS_PER_ROW)
    with chart(description, width=min(10.1, 2.3 + 2.6 * columns), height=lines * (1.2 + 0.28 * len(sites))) as drawn:
        grid = drawn.figure.subplots(lines, columns, sharey=True, squeeze=False).ravel()
        for axes, panel in zip(grid, panels, strict=False):
            _panel(axes, panel, sites)
        for axes in grid[len(panels) :]:
            axes.set_visible(False)
        grid[0].set_yticks(range(len(sites) + 1), [*(_short(site, 28) for site in sites), "Pooled"])
        grid[0].set_ylim(len(sites) + 0.6, -0.6)
        return drawn.svg()


def _panel(axes: Axes, panel: Panel, sites: Sequence[str]) -> None:
    axes.set_title(_title(panel.title))
    axes.grid(axis="y", visible=False)
    axes.locator_params(axis="x", nbins=4)
    for site, row in panel.rows.groupby("site"):
        own, height = pool_figure(row, panel.figure), sites.index(site)
        axes.plot([own.lower, own.upper], [height, height], color=colour(0), linewidth=1.4)
        axes.plot(own.value, height, "s", color=colour(0), markersize=5)
        if panel.figure == "auroc":
            axes.plot(row["internal"].iloc[0], height, "x", color=colour(1), markersize=6)
    if panel.figure != "auroc":
        axes.axvline(0, color=MUTED, linewidth=0.8)
    if found := panel.summary:
        corners = [found.lower, found.value, found.upper, found.value], len(sites) + np.array([0, 0.28, 0, -0.28])
        axes.fill(*corners, color=INK)
        axes.plot([found.next_lower, found.next_upper], [len(sites)] * 2, ":", color=INK, linewidth=1)


def internal_against_external(targets: pd.DataFrame) -> Markup:
    with chart("Each target's AUROC at the kit's site, against its pooled AUROC elsewhere", 4.6, 4.0) as drawn:
        axes = drawn.figure.subplots()
        axes.axline((0.75, 0.75), slope=1, color=MUTED, linewidth=0.8)
        axes.plot(targets["internal"], targets["value"], "o", color=colour(0), markersize=4, alpha=0.6)
        axes.set(xlabel="Internal AUROC", ylabel="External AUROC, pooled")
        return drawn.svg()


def survival(disease: str, curves: pd.DataFrame) -> Markup:
    """`curves` are rows of `subtype_survival`, with their `site`."""
    sites, subtypes = list(curves["site"].unique()), sorted(curves["subtype"].unique())
    columns, lines = min(len(sites), _SITES_PER_ROW), math.ceil(len(sites) / _SITES_PER_ROW)
    with chart(f"Survival by subtype of {disease}", min(10.1, 1.5 + 3 * columns), 2.6 * lines) as drawn:
        grid = drawn.figure.subplots(lines, columns, sharex=True, sharey=True, squeeze=False).ravel()
        handles = {}
        for (site, subtype), points in curves.sort_values("years").groupby(["site", "subtype"]):
            axes, shade = grid[sites.index(site)], colour(subtypes.index(subtype))
            (handles[subtype],) = axes.plot(points["years"], points["survival"], ".-", color=shade)
            axes.fill_between(points["years"], points["lower"], points["upper"], color=shade, alpha=0.12, linewidth=0)
            axes.set(title=_short(site, 28), xlabel="Years", ylim=(0, 1.02))
        for axes in grid[len(sites) :]:
            axes.set_visible(False)
        drawn.figure.legend([handles[name] for name in subtypes], subtypes, loc="outside right upper")
        return drawn.svg()


def _title(text: str) -> str:
    """Up to two lines, which keep a study's horizon."""
    outcome, within, horizon = text.rpartition(" within ")
    return f"{_short(outcome, 32)}\n{_short(within.lstrip() + horizon, 32)}" if within else _short(text, 36)


def _short(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}\N{HORIZONTAL ELLIPSIS}"
