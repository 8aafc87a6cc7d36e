"""Figures on what happens after the landmark."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phevec.analytics.disclosure import at_risk
from phevec.analytics.pages.charts import INK
from phevec.analytics.subtypes.explorer.structure import colour_of, scatter_dots
from phevec.analytics.subtypes.shown import ShownAnalysis

FACTORS = {
    "subtype": "Subtype",
    "onset_age": "Onset age",
    "sex": "Sex",
    "race": "Race",
    "site": "Site",
    "record_length": "Record length",
    "onset_year": "Onset year",
}


def draw_survival(figure: Figure, shown: ShownAnalysis) -> None:
    curves, horizon, steps = shown.curves, shown.horizon, shown.analysis.survival.curves
    times = np.array(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, horizon))
    times = times[times <= horizon]
    axes, table = figure.subplots(2, 1, sharex=True, height_ratios=(3, 0.2 * len(curves) + 0.1))
    for line, subtype in enumerate(curves):
        n_at_risk = at_risk(steps[steps["subtype"] == subtype], times)
        _draw_curve(axes, shown, subtype, times, n_at_risk)
        for time, count in zip(times, n_at_risk, strict=True):
            table.text(time, line, shown.cells.count(count), ha="center", va="center", color=colour_of(subtype))
    axes.set(
        title="Kaplan-Meier curves",
        xlabel="Years from the landmark",
        ylabel="Share alive",
        ylim=(0, 1.02),
        xticks=times,
    )
    axes.set_xlim(-0.03 * horizon, 1.03 * horizon)
    axes.tick_params(labelbottom=True)
    table.set(title="Number at risk, rounded up", ylim=(len(curves) - 0.5, -0.5))
    table.set_yticks(range(len(curves)), [f"Subtype {subtype}" for subtype in curves])
    table.tick_params(length=0, labelbottom=False)
    table.spines[:].set_visible(False)
    table.grid(visible=False)


def _draw_curve(axes: Axes, shown: ShownAnalysis, subtype: int, times: np.ndarray, n_at_risk: np.ndarray) -> None:
    shade, curve = colour_of(subtype), shown.curves[subtype]
    if curve.empty:
        enough = shown.cells.describes(n_at_risk)
        if enough.sum() < 2:
            return
        times, floor = times[enough], shown.cells.floor(n_at_risk[enough])
        end, level = times[-1], floor[-1]
        axes.step(times, floor, where="pre", color=shade, linestyle=(0, (4, 3)))
        text = f"fewer than {shown.cells.minimum} deaths: stays above this line"
        axes.annotate(text, (0, floor[1]), (0, 4), textcoords="offset points", size=8, color=shade)
    else:
        end, level = curve["years"].iloc[-1], curve["survival"].iloc[-1]
        axes.fill_between(curve["years"], curve["lower"], curve["upper"], color=shade, alpha=0.14, linewidth=0)
        axes.plot(curve["years"], curve["survival"], "o-", color=shade, markersize=3, linewidth=1.8)
    axes.annotate(
        str(subtype), (end, level), (6, 0), textcoords="offset points", va="center", color=shade, weight="bold"
    )


def draw_anova(figure: Figure, shown: ShownAnalysis) -> None:
    axes, anova = figure.subplots(), shown.anova
    terms = list(anova["term"].unique())
    for (number, rows), shade in zip(anova.groupby("component"), (INK, "#74879a", "#c3cdd7"), strict=False):
        line = rows["term"].map(terms.index) + 0.26 * (number - 2)
        label = f"PC{number}, {rows['variance_share'].iloc[0]:.0%} of variance"
        bars = axes.barh(line, rows["partial_eta_squared"], 0.24, color=shade, label=label)
        axes.bar_label(bars, np.where(rows["p_value"] < 0.001, "*", ""), padding=3)
    axes.set_yticks(range(len(terms)), [FACTORS[term] for term in terms])
    axes.set(title="ANOVA of the later vectors", xlabel="Partial eta squared", xlim=(0, 1.05))
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.legend(loc="lower right")


def components_of(shown: ShownAnalysis) -> pd.DataFrame:
    course = shown.analysis.trajectories
    if course.note:
        return pd.DataFrame()
    return shown.cells.dots(course.scores[:, :2], shown.analysis.subtype[course.followed])


def draw_components(dots: pd.DataFrame, figure: Figure, shown: ShownAnalysis) -> None:
    axes = figure.subplots()
    scatter_dots(axes, dots, shown)
    axes.set(title="PCA of the later vectors", xlabel="PC1", ylabel="PC2")
