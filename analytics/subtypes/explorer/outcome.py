"""Figures on what happens to the cases."""

import re

import numpy as np
import pandas as pd

from phevec.analytics.disclosure import at_risk
from phevec.analytics.pages.palette import INK
from phevec.analytics.pages.plots import Axis, Key, Marks, Plot, box
from phevec.analytics.subtypes.explorer.division import Division
from phevec.analytics.subtypes.shown import ShownAnalysis, ShownOutcome

FACTORS = {
    "subtype": "Subtype",
    "onset_age": "Onset age",
    "sex": "Sex",
    "race": "Race",
    "site": "Site",
    "record_length": "Record length",
    "onset_year": "Onset year",
}

_YEARS = "Years from the landmark"


def risks(division: Division, outcome: ShownOutcome) -> Plot | None:
    """Curves where there are any, and otherwise bars. The subtypes' deaths have their curves in `survival`."""
    name = division.figure_name(f"outcome-{re.sub(r'[^A-Za-z0-9.]+', '-', outcome.comparison.outcome)}")
    if (division.axis or outcome.comparison.outcome != "death") and outcome.curves:
        marks = [one for number, curve in outcome.curves.items() for one in _curve(division, number, curve, "risk")]
        y, key = Axis("Cumulative incidence", percent=True), division.key()
        key = [one for one in key if one.label in map(division.title, outcome.curves)]
        return Plot(name, outcome.title, marks, Axis(_YEARS), y, key, 280, subject=division.subject)
    if not outcome.risks:
        return None
    # A bar is as long as its label says, so it tells no more. A bound is faint.
    lengths = [float(text.strip("<>%")) / 100 if text.endswith("%") else 0 for text in outcome.risks.values()]
    marks, end = [], 1.3 * max(*lengths, 0.04)
    for line, ((number, text), length) in enumerate(zip(outcome.risks.items(), lengths, strict=True)):
        group, hover = division.group(number), [f"{division.title(number)}\n{text}"]
        opacity = 0.25 if text[0] in "<>" else 0.9
        marks += [
            Marks("area", *box(0, length, line, 0.6), division.colour(number), group, hover=hover, opacity=opacity),
            Marks("text", [length], [line], INK, group, [text], size=12),
        ]
    x, y = Axis(range=(0, end), percent=True), Axis.of_rows(list(map(division.title, outcome.risks)))
    subject = division.subject + ", a description and no forecast" * (not outcome.comparison.is_forecast)
    return Plot(name, outcome.title, marks, x, y, height=70 + 40 * len(lengths), subject=subject)


def numbers_at_risk(shown: ShownAnalysis) -> pd.DataFrame:
    """By subtype, at a few whole years. They are exact."""
    steps, times = shown.analysis.survival.curves, np.arange(0, shown.horizon + 1, max(1, -(-shown.horizon // 5)))
    counts = {number: at_risk(steps[steps["subtype"] == number], times) for number in shown.curves}
    return pd.DataFrame.from_dict(counts, orient="index", columns=times)


def survival(shown: ShownAnalysis, division: Division) -> Plot | None:
    if not shown.curves:
        return None
    marks, counts, n_floors = [], numbers_at_risk(shown), 0
    for number, curve in shown.curves.items():
        enough = counts.loc[number][shown.cells.describes(counts.loc[number])]
        if len(curve):
            marks += _curve(division, number, curve, "survival")
        elif len(enough) > 1:
            years, floor = np.repeat(enough.index, 2)[1:-1], np.repeat(shown.cells.floor(enough.to_numpy())[1:], 2)
            look = division.colour(number), division.group(number)
            words = [f"{division.name(number)} has <{shown.cells.minimum} deaths: above its dashes"]
            marks += [
                Marks("line", years, floor, *look, style="dashed"),
                Marks("text", [0], [0.05 + 0.06 * n_floors], *look, words),
            ]
            n_floors += 1
    x = Axis(_YEARS, (-0.02 * shown.horizon, 1.02 * shown.horizon), counts.columns)
    y = Axis("Share alive", (0, 1.03), percent=True)
    return Plot("survival", "Kaplan-Meier curves", marks, x, y, division.key(), 360, subject=division.subject)


def _curve(division: Division, number: int, curve: pd.DataFrame, column: str) -> list[Marks]:
    years, look = curve["years"], (division.colour(number), division.group(number))
    hover = [
        f"{division.title(number)}\nAt {year:g} years: {share:.0%} ({lower:.0%} to {upper:.0%})"
        for year, share, lower, upper in curve[["years", column, "lower", "upper"]].to_numpy()
    ]
    return [
        Marks("area", [*years, *years[::-1]], [*curve["lower"], *curve["upper"][::-1]], *look, opacity=0.13),
        Marks("line", years, curve[column], *look),
        Marks("dots", years, curve[column], *look, hover=hover, size=5),
    ]


def anova(shown: ShownAnalysis, subject: str) -> Plot | None:
    if shown.anova.empty:
        return None
    terms, marks, key = list(shown.anova["term"].unique()), [], []
    for (number, rows), shade in zip(shown.anova.groupby("component"), (INK, "#74879a", "#c3cdd7"), strict=False):
        key.append(Key(f"PC{number}, {rows['variance_share'].iloc[0]:.0%} of variance", shade))
        for row in rows.itertuples():
            line, share = terms.index(row.term) + 0.26 * (number - 2), round(row.partial_eta_squared, 2)
            hover = [f"{FACTORS[row.term]}\nExplains {share:.0%} of PC{number}"]
            marks.append(Marks("area", *box(0, share, line, 0.24), shade, hover=hover))
            marks += [Marks("text", [share], [line + 0.06], text=["*"])] * bool(row.p_value < 0.001)
    x, y = Axis("Partial eta squared", (0, 1.05)), Axis.of_rows([FACTORS[term] for term in terms])
    return Plot("anova", "ANOVA of the later vectors", marks, x, y, key, 380, subject=subject)
