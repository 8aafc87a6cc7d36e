"""Figures on how the cases divide."""

import pandas as pd

from phevec.analytics.pages.palette import INK, PALE
from phevec.analytics.pages.plots import Axis, Key, Marks, Plot, box, guide, segments
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.explorer.division import Division
from phevec.analytics.subtypes.shown import OLDEST


def bic(analysis: Analysis, subject: str) -> Plot | None:
    if not analysis.evidence.bic:
        return None
    points = pd.DataFrame(analysis.evidence.bic)
    points["bic"] = (points["bic"] - points["bic"].min()).round()
    key = {"tied": Key("Shared covariance", PALE), "full": Key("Own covariances", INK)}
    marks = [_ring(points["components"][points["bic"].idxmin()], 0)]
    for covariance, entry in key.items():
        line = points[points["covariance"] == covariance]
        marks += _series(entry, line["components"], line["bic"], "{} components: {:,.0f} above the best")
    x, y = Axis("Gaussian components", ticks=points["components"].unique()), Axis("BIC above the best")
    return Plot("choice", "BIC", marks, x, y, list(key.values()), 260, subject=subject)


def stability(analysis: Analysis, subject: str) -> Plot | None:
    """Of each division that was tried."""
    if not (divisions := analysis.evidence.divisions):
        return None
    weakest = {len(division.jaccard): round(min(division.jaccard), 2) for division in divisions}
    rand = {len(division.jaccard): round(division.adjusted_rand, 2) for division in divisions}
    span, chosen = (min(weakest) - 0.5, max(weakest) + 0.5), len(analysis.profiles)
    key = [Key("Adjusted Rand index", PALE), Key("Weakest group's Jaccard", INK)]
    marks = [guide(span, [analysis.settings.min_stability] * 2)]
    marks += [_ring(chosen, weakest[chosen])] if chosen in weakest else []
    for entry, values in zip(key, (rand, weakest), strict=True):
        marks += _series(entry, list(values), list(values.values()), "{} groups: {:.2f}")
    x, y = Axis("Groups", span, list(weakest)), Axis("Agreement with refits", (0, 1.08))
    return Plot("stability", "Stability", marks, x, y, key, 260, subject=subject)


def _series(entry: Key, x: pd.Series, y: pd.Series, words: str) -> list[Marks]:
    hover = [f"{entry.label}\n{words.format(*point)}" for point in zip(x, y, strict=True)]
    return [Marks("line", x, y, entry.colour), Marks("dots", x, y, entry.colour, hover=hover)]


def _ring(x: float, y: float) -> Marks:
    return Marks("dots", [x], [y], size=16, style="open")


def onset_age(division: Division) -> Plot | None:
    """Percentiles are rounded to whole years, so that none is a person's exact age."""
    marks, profiles = [], division.shown.profiles
    if profiles.empty:
        return None
    for line, row in enumerate(profiles.itertuples()):
        low, first, median, third, high = (
            min(OLDEST, round(getattr(row, f"onset_age_p{percent}"))) for percent in (10, 25, 50, 75, 90)
        )
        own = division.colour(row.subtype), division.group(row.subtype)
        hover = f"{division.title(row.subtype)}\nMedian {median}\nHalf are {first} to {third}\n80% are {low} to {high}"
        marks += [
            Marks("line", segments([low, third], [first, high]), segments([line] * 2, [line] * 2), *own, size=1.5),
            Marks("area", *box(first, third, line, 0.5), *own, hover=[hover], opacity=0.35),
            Marks("line", [median] * 2, [line - 0.25, line + 0.25], *own, size=3),
        ]
    rows = Axis.of_rows(list(map(division.title, profiles["subtype"])))
    ages = profiles[["onset_age_p10", "onset_age_p90"]].round().clip(upper=OLDEST).to_numpy().ravel()
    name, height = division.figure_name("onset-age"), 70 + 40 * len(profiles)
    return Plot(
        name,
        "Age at onset",
        marks,
        Axis("Years", (min(ages) - 3, max(ages) + 3)),
        rows,
        height=height,
        subject=division.subject,
    )
