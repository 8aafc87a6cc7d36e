"""Figures on the phecodes that go with each subtype."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from phevec.analytics.pages.charts import MUTED
from phevec.analytics.subtypes.enrichment import ALPHA
from phevec.analytics.subtypes.explorer.structure import colour_of
from phevec.analytics.subtypes.shown import ShownAnalysis, clipped
from phevec.analytics.subtypes.trajectories import TOP_PHECODES

_LETTERS = "abcdef"
_LETTER_STYLE: dict[str, Any] = {"ha": "center", "va": "center", "size": 7, "weight": "bold", "in_layout": False}
_MOST_ROWS = {"before": 30, "gained": 60}


def draw_enrichment(figure: Figure, shown: ShownAnalysis) -> None:
    """One row per subtype. Letters in place of names keep the labels from running into each other."""
    tests = shown.enriched.fillna({"log_odds_ratio": 0})
    order = tests.drop_duplicates("comorbidity").sort_values("comorbidity")
    categories = list(order["category"].unique())
    within = order.groupby("category")["comorbidity"]
    place = order["category"].map(categories.index) + 0.1 + 0.8 * (within.cumcount() + 0.5) / within.transform("size")
    tests = tests.assign(x=tests["comorbidity"].map(dict(zip(order["comorbidity"], place, strict=True))))
    top = tests.loc[shown.typical.index].groupby("subtype").head(len(_LETTERS))
    # A phecode's place within its category means nothing, so the lettered ones are spread out over it.
    lettered = top.groupby(["subtype", "category"])["log_odds_ratio"]
    top = top.assign(x=top["x"] // 1 + (lettered.rank(method="first") - 0.5) / lettered.transform("size"))
    tests.loc[top.index, "x"] = top["x"]
    highest = 1.15 * max(tests["log_odds_ratio"].max(), 1)
    subtypes = sorted(tests["subtype"].unique())
    grid = figure.subplots(len(subtypes), 2, sharex="col", squeeze=False, width_ratios=(2, 1))
    for subtype, (axes, key) in zip(subtypes, grid, strict=True):
        _draw_subtype(axes, key, tests[tests["subtype"] == subtype], top[top["subtype"] == subtype])
        for band in range(0, len(categories), 2):
            axes.axvspan(band, band + 1, color="#f3f5f8", linewidth=0, zorder=0)
        axes.set(xlim=(0, len(categories)), ylim=(0, highest), ylabel="Log odds ratio")
        axes.set_title(shown.title(subtype, 90), color=colour_of(subtype))
        axes.grid(axis="x", visible=False)
        axes.tick_params(axis="x", length=0)
    names = [clipped(category.capitalize(), 26) for category in categories]
    grid[-1, 0].set_xticks(np.arange(len(categories)) + 0.5, names, rotation=35, ha="right", rotation_mode="anchor")


def _draw_subtype(axes: Axes, key: Axes, tests: pd.DataFrame, top: pd.DataFrame) -> None:
    shade = colour_of(tests["subtype"].iloc[0])
    for (is_strict, is_bound), points in tests.groupby([tests["p_bonferroni"] < ALPHA, "is_bound"]):
        marker, face = "^" if is_bound else "o", shade if is_strict else "white"
        axes.plot(points["x"], points["log_odds_ratio"], marker, ms=4.2, color=shade, mfc=face, alpha=0.75)
    key.axis("off")
    for rank, (letter, row) in enumerate(zip(_LETTERS, top.itertuples(), strict=False)):
        height = 1 - (rank + 0.5) / len(_LETTERS)
        filled = row.p_bonferroni < ALPHA
        badge = {"boxstyle": "circle,pad=0.16", "facecolor": shade if filled else "white", "edgecolor": shade}
        style: dict[str, Any] = _LETTER_STYLE | {"bbox": badge, "color": "white" if filled else shade}
        axes.text(row.x, row.log_odds_ratio, letter, zorder=20 - rank, **style)
        if row.is_bound:
            above = offset_copy(axes.transData, axes.get_figure(root=True), y=8.5, units="points")
            axes.plot(row.x, row.log_odds_ratio, "^", ms=4, color=shade, transform=above, in_layout=False)
        key.text(0.02, height, letter, transform=key.transAxes, **style)
        name = clipped(row.comorbidity_name, 50)
        key.text(0.07, height, name, va="center", size=8.5, transform=key.transAxes, in_layout=False)


def commonest(shown: ShownAnalysis, period: str) -> pd.DataFrame:
    """The rows of one period for the phecodes that get a line, in the order of the lines."""
    rows = shown.analysis.phecodes
    if rows.empty:
        return rows
    rows = rows[(rows["period"] == period) & shown.cells.describes(rows["n_cases"])]
    each = min(TOP_PHECODES, _MOST_ROWS[period] // shown.analysis.mixture.count)
    listed = rows["comorbidity"][(rows["rank"] <= each) & shown.cells.describes(rows["n_with"])]
    rows = rows[rows["comorbidity"].isin(listed)]
    rows = rows.assign(share=list(map(shown.cells.fraction, rows["n_with"], rows["n_cases"])))
    leading = rows[shown.cells.describes(rows["n_with"])].sort_values("share", ascending=False, kind="stable")
    lines = leading.drop_duplicates("comorbidity").sort_values("subtype", kind="stable")["comorbidity"]
    return rows.assign(line=pd.Index(lines).get_indexer(rows["comorbidity"])).sort_values("line", kind="stable")


def draw_commonest(rows: pd.DataFrame, title: str, figure: Figure, shown: ShownAnalysis) -> None:
    axes = figure.subplots()
    few = rows["n_with"].map(shown.cells.hides)
    dots = rows[~few & (rows["n_with"] > 0)]
    axes.plot(rows["subtype"][few], rows["line"][few], "x", color="#b9c3cd", markersize=3, markeredgewidth=0.8)
    shades = list(map(colour_of, dots["subtype"]))
    axes.scatter(dots["subtype"], dots["line"], 150 * dots["share"], shades, linewidths=0)
    if shown.analysis.mixture.count <= 4:
        style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "size": 7, "color": MUTED}
        for row in dots.itertuples():
            share = shown.cells.share(row.n_with, row.n_cases)
            axes.annotate(share, (row.subtype, row.line), (8, 0), in_layout=False, **style)
    names = [clipped(name, 36) for name in rows.drop_duplicates("line")["comorbidity_name"]]
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set(xticks=rows["subtype"].unique(), xlim=(0.65, shown.analysis.mixture.count + 0.7))
    axes.set(xlabel="Subtype", ylim=(len(names) - 0.4, -0.6))
    axes.tick_params(length=0, labeltop=True)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", visible=False)
    figure.suptitle(title, x=0.01, ha="left", size=9.5, weight="bold")
