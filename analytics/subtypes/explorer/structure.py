"""Figures on how the cases divide."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

from phevec.analytics.pages.charts import INK, MUTED, colour
from phevec.analytics.subtypes.projection import Projection
from phevec.analytics.subtypes.shown import ShownAnalysis

MAP_CASES = 1000
OLDEST = 90

_MAP_DIMENSIONS = 30
_PALE = "#9aa7b4"


def colour_of(subtype: int) -> str:
    return colour(int(subtype) - 1)


def draw_choice(figure: Figure, shown: ShownAnalysis) -> None:
    """The BIC curves, and the stability of each division that was tried."""
    evidence = shown.analysis.evidence
    panels = figure.subplots(1, 2 if evidence.divisions else 1, squeeze=False)[0]
    bic = pd.DataFrame(evidence.bic)
    best = bic.loc[bic["bic"].idxmin()]
    for covariance, label, shade in (("tied", "shared covariance", _PALE), ("full", "own covariances", INK)):
        line = bic[bic["covariance"] == covariance]
        panels[0].plot(line["components"], line["bic"] - best["bic"], "o-", color=shade, markersize=3.5, label=label)
    _ring(panels[0], best["components"], 0)
    panels[0].set(title="BIC", xlabel="Gaussian components", ylabel="BIC above the best")
    panels[0].set_xticks(bic["components"].unique())
    panels[0].legend()
    if not evidence.divisions:
        return
    counts = [len(division.jaccard) for division in evidence.divisions]
    weakest = [min(division.jaccard) for division in evidence.divisions]
    rand = [division.adjusted_rand for division in evidence.divisions]
    needed = shown.analysis.settings.min_stability
    panels[1].axhline(needed, color=MUTED, linewidth=0.8, linestyle=(0, (4, 3)), label="needed")
    panels[1].plot(counts, rand, "o-", color=_PALE, markersize=3.5, label="adjusted Rand index")
    panels[1].plot(counts, weakest, "o-", color=INK, markersize=3.5, label="weakest subtype's Jaccard")
    _ring(panels[1], shown.analysis.mixture.count, weakest[counts.index(shown.analysis.mixture.count)])
    panels[1].set(title="Stability", xlabel="Subtypes", ylabel="Agreement with refits", ylim=(0, 1.08))
    panels[1].set(xticks=counts, xlim=(min(counts) - 0.5, max(counts) + 0.5))
    panels[1].legend(loc="lower left")


def _ring(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", markersize=12, markerfacecolor="none", markeredgecolor=INK, clip_on=False)


def map_of(shown: ShownAnalysis) -> pd.DataFrame:
    """Dots of a t-SNE map. It sees more dimensions than the mixture did, and is not told the subtypes."""
    analysis, seed = shown.analysis, shown.analysis.settings.seed
    chosen = np.sort(np.random.default_rng(seed).permutation(len(analysis.cases))[:MAP_CASES])
    vectors = analysis.cases.vectors[chosen]
    scores = Projection.fit(vectors, _MAP_DIMENSIONS).scores(vectors)
    if scores.shape[1] < 2:
        return pd.DataFrame()
    points = TSNE(perplexity=min(30, len(chosen) / 4), max_iter=500, random_state=seed).fit_transform(scores)
    return shown.cells.dots(points, analysis.subtype[chosen])


def draw_map(dots: pd.DataFrame, figure: Figure, shown: ShownAnalysis) -> None:
    axes = figure.subplots()
    scatter_dots(axes, dots, shown)
    axes.set(title="t-SNE of the vectors at the landmark")


def scatter_dots(axes: Axes, dots: pd.DataFrame, shown: ShownAnalysis) -> None:
    area = float(np.clip(9000 / len(dots), 30, 190))
    axes.scatter(dots["x"], dots["y"], area, list(map(colour_of, dots["subtype"])), alpha=0.62, edgecolors="white")
    if shown.analysis.mixture.count > 1:
        for subtype, own in dots.groupby("subtype"):
            badge = {"boxstyle": "circle,pad=0.25", "facecolor": "white", "edgecolor": colour_of(subtype)}
            middle = own.loc[np.hypot(own["x"] - own["x"].median(), own["y"] - own["y"].median()).idxmin()]
            axes.text(middle["x"], middle["y"], str(subtype), ha="center", va="center", weight="bold", bbox=badge)
    axes.set(xticks=[], yticks=[])
    axes.margins(0.09)


def draw_onset_age(figure: Figure, shown: ShownAnalysis) -> None:
    """Percentiles are rounded to whole years, so that none is a person's exact age."""
    axes = figure.subplots()
    for row in shown.profiles.itertuples():
        low, first, median, third, high = (
            min(OLDEST, round(getattr(row, f"onset_age_p{percent}"))) for percent in (10, 25, 50, 75, 90)
        )
        shade = colour_of(row.subtype)
        axes.vlines([row.subtype] * 2, [low, third], [first, high], color=shade)
        axes.bar(row.subtype, third - first, 0.5, first, color=(shade, 0.3), edgecolor=shade)
        axes.hlines(median, row.subtype - 0.25, row.subtype + 0.25, color=shade, linewidth=2.5)
        axes.annotate(str(median), (row.subtype + 0.25, median), (4, 0), textcoords="offset points", va="center")
    axes.set(title="Age at onset", xlabel="Subtype", ylabel="Years", xticks=shown.profiles["subtype"])
    axes.set_xlim(0.4, shown.analysis.mixture.count + 0.7)
    axes.use_sticky_edges = False
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="x", visible=False)
