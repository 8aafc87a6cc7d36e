"""Figures on the phecodes that go with each group."""

import math

import numpy as np
import pandas as pd
from scipy import stats

from phevec.analytics.pages.page import ratio
from phevec.analytics.pages.palette import MUTED, PALE
from phevec.analytics.pages.plots import Axis, Marks, Plot, Style, guide
from phevec.analytics.subtypes.enrichment import ALPHA
from phevec.analytics.subtypes.explorer.division import Division
from phevec.analytics.subtypes.shown import ShownAnalysis, ShownGroups, with_interval
from phevec.analytics.subtypes.trajectories import TOP_PHECODES

VOLCANO_POINTS = 300

_NAMED = 40
_TABLE_ROWS = 10
_RATIOS = np.array([0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100, 1000])
"""Ratios beyond these are drawn at the ends."""
_P_VALUES = {"1": 1, "0.05": 0.05, "0.001": 1e-3} | {f"1e-{power}": 10.0**-power for power in (6, 10, 20, 50, 100, 300)}
_HIGHEST = stats.norm.isf(min(_P_VALUES.values()) / 2)
_MOST_ROWS = {"before": 30, "gained": 40}
_PERIODS = {"before": "Commonest phecodes by onset", "gained": "Phecodes gained after onset"}


def volcano(division: Division) -> Plot | None:
    """A point's height comes from its rounded ratio and error, since an exact p-value would undo their rounding."""
    tests = _plotted(division.shown)
    if tests.empty:
        return None
    # Rounding puts many on one spot. Zooming in parts them.
    shift = np.random.default_rng(0).uniform(-0.03, 0.03, (2, len(tests)))
    across = tests["log_odds_ratio"].clip(*np.log(_RATIOS[[0, -1]]))
    tests = tests.assign(x=(across + shift[0]).round(2), y=(tests["z"].abs().clip(upper=_HIGHEST) + shift[1]).round(2))
    left, right, top = min(tests["x"].min(), -0.5), max(tests["x"].max(), 0.5), max(1.08 * tests["y"].max(), 4)
    marks, names = [guide([0, 0], [0, top])], []
    for number, own in tests.groupby("subtype"):
        look = division.colour(number), number
        for (is_found, is_bound), points in own.groupby([own["q_value"] < ALPHA, "is_bound"]):
            hover = [_in_words(division, row) for row in points.itertuples()]
            style: Style = "triangle" if is_bound else "plain" if is_found else "open"
            size, opacity = (9 if is_bound else 8, 0.8) if is_found else (6, 0.45)
            marks.append(Marks("dots", points["x"], points["y"], *look, (), hover, size, style, opacity))
        named = own[own["q_value"] < ALPHA].sort_values("z", key=abs, ascending=False, kind="stable")
        # Commoner conditions are named first, and one of each family before its relatives.
        named = named.iloc[np.lexsort((named.duplicated("family"), named["z"] < 0))[:_NAMED]]
        names.append(Marks("names", named["x"], named["y"], *look, named["comorbidity_name"].tolist()))
    width = right - left
    ratios = _RATIOS if width < 7 else _RATIOS[np.log10(_RATIOS) % 1 == 0]
    heights = {name: stats.norm.isf(p / 2) for name, p in _P_VALUES.items()}
    heights = {name: z for name, z in heights.items() if z == 0 or z > top / 14}
    ends = {_RATIOS[0]: "\N{LESS-THAN OR EQUAL TO}", _RATIOS[-1]: "\N{GREATER-THAN OR EQUAL TO}"}
    span, labels = (left - 0.05 * width, right + 0.3 * width), [f"{ends.get(one, '')}{one:g}" for one in ratios]
    x = Axis("Odds ratio against the other cases", span, np.log(ratios), labels)
    y = Axis("Approximate p", (-0.02 * top, top), list(heights.values()), list(heights))
    name, title = division.figure_name("enrichment"), "Commoner and rarer conditions"
    return Plot(name, title, marks + names, x, y, division.key(), 460, zooms=True, subject=division.subject)


def _plotted(shown: ShownGroups) -> pd.DataFrame:
    """Each group's strongest tests. One with a small cell is there only if it is an enrichment, and as a bound."""
    tests = shown.analysis.enrichment
    if tests.empty:
        return tests
    strongest = tests.sort_values("p_value").groupby("subtype").head(VOLCANO_POINTS // tests["subtype"].nunique())
    found = shown.contrasts(strongest.sort_index())
    return found[found["z"].notna() & (~found["is_bound"] | found.index.isin(shown.enriched.index))]


def _in_words(division: Division, row: pd.Series) -> str:
    rest = f", against {row.rest_share} of the rest" if row.rest_share else ""
    odds = math.exp(row.log_odds_ratio)
    size = f"Unadjusted odds ratio {at_least(odds)}" if row.is_bound else f"Odds ratio {ratio(odds)}"
    passes = "Passes Bonferroni" if row.p_bonferroni < ALPHA else "Passes FDR" if row.q_value < ALPHA else "Fails FDR"
    heading = f"{row.comorbidity_name} ({row.comorbidity})"
    return f"{heading}\n{division.name(row.subtype)}: {row.share}{rest}\n{size}\n{passes}"


def most_typical(shown: ShownGroups) -> pd.DataFrame:
    if shown.typical.empty:
        return shown.typical
    top = shown.typical.groupby("subtype").head(_TABLE_ROWS)
    top = top.assign(rank=top.groupby("subtype").cumcount())
    return with_interval(top, "log_odds_ratio", "odds_ratio").assign(strict=top["p_bonferroni"] < ALPHA)


def at_least(value: float) -> str:
    """A lower bound, cut down to one significant figure."""
    power = 10 ** math.floor(math.log10(value))
    return f">{power * math.floor(value / power):,}"


def commonest(shown: ShownAnalysis, division: Division, period: str) -> Plot | None:
    if (rows := _commonest_rows(shown, period)).empty:
        return None
    marks, cells, count = [], shown.cells, len(division.labels)
    for number, own in rows[rows["n_with"] > 0].groupby("subtype"):
        group, is_few = division.group(number), own["n_with"].map(cells.hides)
        few, many = own[is_few], own[~is_few]
        shares = list(map(cells.share, many["n_with"], many["n_cases"]))
        hover = [
            f"{row.comorbidity_name} ({row.comorbidity})\n{division.name(number)}: {share}"
            for row, share in zip(many.itertuples(), shares, strict=True)
        ]
        sizes = (18 * np.sqrt(many["share"].clip(lower=0.03))).round(1)
        marks += [
            Marks("dots", few["subtype"], few["line"], PALE, group, size=5, style="cross"),
            Marks("dots", many["subtype"], many["line"], division.colour(number), group, hover=hover, size=sizes),
        ]
        if count <= 3:
            marks.append(Marks("text", many["subtype"], many["line"], MUTED, group, shares, size=10))
    names, numbers = rows.drop_duplicates("line")["comorbidity_name"].tolist(), sorted(rows["subtype"].unique())
    x = Axis(division.noun * division.is_divided, (0.7, count + 0.8), numbers * division.is_divided, grid=False)
    y, height = Axis.of_rows(names), 60 + 21 * len(names)
    return Plot(period, _PERIODS[period], marks, x, y, division.key(), height, subject=division.subject)


def _commonest_rows(shown: ShownAnalysis, period: str) -> pd.DataFrame:
    """The rows of one period for the phecodes that get a line, in the order of the lines."""
    rows = shown.analysis.phecodes
    if rows.empty:
        return rows
    rows = rows[(rows["period"] == period) & shown.cells.describes(rows["n_cases"])]
    each = min(TOP_PHECODES, _MOST_ROWS[period] // len(shown.sizes))
    listed = rows["comorbidity"][(rows["rank"] <= each) & shown.cells.describes(rows["n_with"])]
    rows = rows[rows["comorbidity"].isin(listed)]
    rows = rows.assign(share=list(map(shown.cells.fraction, rows["n_with"], rows["n_cases"])))
    leading = rows[shown.cells.describes(rows["n_with"])].sort_values("share", ascending=False, kind="stable")
    lines = leading.drop_duplicates("comorbidity").sort_values("subtype", kind="stable")["comorbidity"]
    return rows.assign(line=pd.Index(lines).get_indexer(rows["comorbidity"])).sort_values("line", kind="stable")
