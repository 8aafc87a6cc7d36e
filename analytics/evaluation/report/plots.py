"""The figures of an evaluation that cover all its targets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.comparison.compare import BASELINES, Contender
from phevec.analytics.evaluation.report.curves import prevalence
from phevec.analytics.evaluation.report.findings import Row, StudyFindings
from phevec.analytics.pages.page import interval, number
from phevec.analytics.pages.plots import Axis, Key, Marks, Plot, guide, segments

_SHARES = np.outer(10.0 ** np.arange(-6, 1), (1, 3)).ravel()


def side_by_side(findings: StudyFindings) -> list[Plot]:
    ranked, plots = findings.ranked, []
    panels = {"Mean AUROC": ("summary", "")} | {f"Gain over {name}": ("difference", name) for name in BASELINES}
    for title, (kind, against) in panels.items():
        marks = [guide([0, 0], [-1, len(ranked)])] if against else []
        for line, one in enumerate(ranked):
            row = findings.get(one, kind, "mean_auroc", against=against)
            marks += _estimates(findings, one, [line], [row], [title], signed=bool(against))
        rows, name = Axis.of_rows([one.label for one in ranked]), title.lower().replace(" ", "-")
        plots.append(Plot(name, title, marks, y=rows, height=60 + 30 * len(ranked), subject=findings.title))
    return plots


def by_category(findings: StudyFindings) -> Plot:
    levels = findings.levels("category").sort_values("value", ascending=False)
    names = [f"{row.level} ({row.n_targets:.0f})" for row in levels.itertuples()]
    rows = {
        one: [findings.get(one, "summary", "mean_auroc", factor="category", level=level) for level in levels["level"]]
        for one in findings.charted
    }
    return _by_row(findings, "categories", "Mean AUROC in each category", names, rows)


def by_outcome(findings: StudyFindings) -> Plot:
    targets = findings.comparison.study.labels.targets
    rows = {
        one: [findings.get(one, "target", "auroc", target=target.id) for target in targets] for one in findings.charted
    }
    return _by_row(findings, "outcomes", "AUROC of each outcome", [target.name for target in targets], rows)


def precision(findings: StudyFindings, cells: Disclosure) -> Plot:
    marks, cells = [], findings.scored(cells)
    for one in reversed(findings.charted):
        results = findings.comparison.trials[one].results
        shown = {target: own for target, own in results.items() if cells.describes(min(own.counts))}
        x = [prevalence(own, cells) for own in shown.values()]
        y = [significant(own.draws["average_precision"][0], 2) for own in shown.values()]
        hover = [f"{target.name}\n{one.label}" for target in shown]
        marks.append(Marks("dots", x, y, findings.colour(one), hover=hover, size=5, opacity=0.65))
    return _log_square(findings, "Precision", marks, "Prevalence among test people", "Average precision")


def calibration(findings: StudyFindings, cells: Disclosure) -> Plot:
    marks = []
    for one in reversed(findings.charted):
        points = _risk_bands(findings, one, cells)
        hover = [f"{one.label}\nPredicted {100 * x:.2g}%, observed {100 * y:.2g}%" for x, y in points.to_numpy()]
        place = (points["x"], points["y"], findings.colour(one))
        marks += [Marks("line", *place, size=1.5), Marks("dots", *place, hover=hover, size=6)]
    return _log_square(findings, "Calibration", marks, "Predicted risk", "Observed share")


def few_labels(findings: StudyFindings) -> Plot | None:
    curves = {one: findings.select(one, "few-label", "mean_auroc") for one in findings.charted}
    sizes = next(iter(curves.values()))["level"].astype(int).to_numpy()
    if not len(sizes):
        return None
    marks, names = [], [*(f"{size:,}" * int(size < sizes[-1] / 2) for size in sizes[:-1]), "all"]
    for shift, (one, curve) in zip(np.geomspace(0.96, 1.04, len(curves)), curves.items(), strict=True):
        x, shade = shift * curve["level"].astype(int), findings.colour(one)
        hover = [_in_words(one.label, row) for row in curve.itertuples()]
        marks += [
            Marks("line", segments(x, x), segments(curve["lower"], curve["upper"]), shade, size=1),
            Marks("line", x, curve["value"], shade),
            Marks("dots", x, curve["value"], shade, hover=hover),
        ]
    axes = Axis("Labelled people", ticks=sizes, labels=names, log=True), Axis("Mean AUROC")
    title = "Mean AUROC by the number of labelled people"
    return Plot("few-labels", title, marks, *axes, key=_key(findings), subject=findings.title)


def _by_row(findings: StudyFindings, name: str, title: str, names: list[str], rows: dict[Contender, list[Row]]) -> Plot:
    marks, lines = [], np.arange(len(names))
    for shift, (one, own) in zip(np.linspace(-0.5, 0.5, len(rows) + 4)[2:-2], rows.items(), strict=True):
        marks += _estimates(findings, one, lines + shift, own, names)
    height = 60 + len(names) * (12 + 7 * len(rows))
    return Plot(name, title, marks, Axis("AUROC"), Axis.of_rows(names), _key(findings), height, subject=findings.title)


def _estimates(
    findings: StudyFindings,
    one: Contender,
    lines: Sequence[float] | np.ndarray,
    rows: Sequence[Row],
    names: Sequence[str],
    *,
    signed: bool = False,
) -> list[Marks]:
    known = [
        (line, row.value, row.lower, row.upper, _in_words(f"{one.label}\n{name}", row, signed=signed))
        for line, row, name in zip(lines, rows, names, strict=True)
        if row is not None
    ]
    if not known:
        return []
    y, value, lower, upper, hover = zip(*known, strict=True)
    return [
        Marks("line", segments(lower, upper), segments(y, y), findings.colour(one), size=1.5),
        Marks("dots", value, y, findings.colour(one), hover=hover),
    ]


def _in_words(heading: str, row: Row, *, signed: bool = False) -> str:
    return f"{heading}\n{number(row.value, signed=signed)} ({interval(row.lower, row.upper, signed=signed)})"


def _risk_bands(findings: StudyFindings, one: Contender, cells: Disclosure) -> pd.DataFrame:
    across, up = (findings.select(one, "calibration", name) for name in ("predicted", "observed"))
    enough = findings.scored(cells).describes(across[["n_cases", "n_controls"]].min(axis=1).to_numpy())
    points = pd.DataFrame({"x": across["value"].to_numpy(float), "y": up["value"].to_numpy(float)})[enough]
    return points.map(lambda share: significant(share, 2))


def _log_square(findings: StudyFindings, title: str, marks: list[Marks], x: str, y: str) -> Plot:
    """Equal log axes in percent, with the diagonal."""
    shares = np.concatenate([side for one in marks for side in (one.x, one.y)])
    span = (shares.min() / 1.4, min(shares.max() * 1.4, 1.1)) if len(shares) else (0.01, 1)
    ticks = _SHARES[(span[0] <= _SHARES) & (span[1] >= _SHARES)]
    ticks = (
        ticks[:: 1 + (len(ticks) > 7)]
        if len(ticks) > 1
        else [significant(end, 2) for end in np.geomspace(span[0], span[1], 5)[1:-1]]
    )
    across, up = (Axis(name, span, ticks, log=True, percent=True) for name in (x, y))
    marks = [guide(span, span), *marks]
    return Plot(title.lower(), title, marks, across, up, _key(findings), 380, subject=findings.title)


def _key(findings: StudyFindings) -> list[Key]:
    return [Key(one.label, findings.colour(one)) for one in findings.charted]
