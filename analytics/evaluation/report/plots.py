"""The charts of an evaluation."""

from textwrap import shorten

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.comparison.compare import BASELINES, Contender
from phevec.analytics.evaluation.report.findings import Row, StudyFindings
from phevec.analytics.pages.charts import MUTED, chart

# More series than this cannot be told apart, so a crowded chart keeps the best models and the baselines.
_MODELS_PER_CHART = 4


def charted(findings: StudyFindings) -> list[Contender]:
    best = findings.judged[:_MODELS_PER_CHART]
    return [one for one in findings.ranked if one in best or one.is_baseline]


def side_by_side(findings: StudyFindings) -> Markup:
    ranked = findings.ranked
    with chart("Mean AUROC of each method, and its gain over each baseline", height=0.9 + 0.3 * len(ranked)) as drawn:
        level, *gains = drawn.figure.subplots(1, 3, sharey=True)
        level.set_title("Mean AUROC")
        for position, one in enumerate(ranked):
            _dot(level, findings.get(one, "summary", "mean_auroc"), position, findings.colour(one))
            for axes, name in zip(gains, BASELINES, strict=True):
                _dot(axes, findings.get(one, "difference", "mean_auroc", against=name), position, findings.colour(one))
        for axes, name in zip(gains, BASELINES, strict=True):
            axes.set_title(f"Gain over {name}")
            axes.axvline(0, color=MUTED, linewidth=0.8)
        for axes in (level, *gains):
            axes.locator_params(axis="x", nbins=5)
        _name_rows(level, [one.label for one in ranked])
        return drawn.svg()


def by_category(findings: StudyFindings) -> Markup:
    levels = findings.levels("category").sort_values("value", ascending=False)
    names = [f"{row.level} ({row.n_targets:.0f})" for row in levels.itertuples()]
    rows = {
        one: [findings.get(one, "summary", "mean_auroc", factor="category", level=level) for level in levels["level"]]
        for one in charted(findings)
    }
    return _dot_rows(findings, "Mean AUROC in each category", "Mean AUROC", names, rows)


def by_outcome(findings: StudyFindings) -> Markup:
    targets = findings.comparison.study.labels.targets
    rows = {
        one: [findings.get(one, "target", "auroc", target=target.id) for target in targets] for one in charted(findings)
    }
    return _dot_rows(findings, "AUROC of each outcome", "AUROC", [shorten(one.name, 60) for one in targets], rows)


def _dot_rows(
    findings: StudyFindings, description: str, axis: str, names: list[str], rows: dict[Contender, list[Row]]
) -> Markup:
    with chart(description, height=1.0 + len(names) * (0.1 + 0.075 * len(rows))) as drawn:
        axes = drawn.figure.subplots()
        for shift, (one, own) in zip(np.linspace(-0.5, 0.5, len(rows) + 4)[2:-2], rows.items(), strict=True):
            for position, row in enumerate(own):
                _dot(axes, row, position + shift, findings.colour(one), size=4)
        for position in range(0, len(names), 2):
            axes.axhspan(position - 0.5, position + 0.5, color="#f5f7f9", zorder=0, linewidth=0)
        _name_rows(axes, names)
        axes.set_xlabel(axis)
        _legend(drawn.figure, findings)
        return drawn.svg()


def precision_and_calibration(findings: StudyFindings, cells: Disclosure) -> Markup:
    with chart("Average precision against prevalence, and observed against predicted risk", height=4.3) as drawn:
        precision, calibration = drawn.figure.subplots(1, 2)
        for one in reversed(charted(findings)):
            colour = findings.colour(one)
            x, y = _pairs(findings, one, "target", "prevalence", "average_precision", findings.scored(cells))
            precision.scatter(x, y, s=13, color=colour, alpha=0.65, linewidths=0, rasterized=True)
            x, y = _pairs(findings, one, "calibration", "predicted", "observed", findings.scored(cells))
            calibration.plot(x, y, marker="o", markersize=3.5, linewidth=1.3, color=colour)
        precision.set(title="Precision", xlabel="Prevalence among test people", ylabel="Average precision")
        calibration.set(title="Calibration", xlabel="Predicted risk", ylabel="Observed share")
        for axes in (precision, calibration):
            _log_square(axes)
        _legend(drawn.figure, findings)
        return drawn.svg()


def few_labels(findings: StudyFindings) -> Markup | None:
    curves = {one: findings.select(one, "few-label", "mean_auroc") for one in charted(findings)}
    sizes = next(iter(curves.values()))["level"].astype(int).to_numpy()
    if not len(sizes):
        return None
    with chart("Mean AUROC by the number of labelled people", height=3.3) as drawn:
        axes = drawn.figure.subplots()
        for shift, (one, curve) in zip(np.geomspace(0.96, 1.04, len(curves)), curves.items(), strict=True):
            errors = [curve["value"] - curve["lower"], curve["upper"] - curve["value"]]
            colour = findings.colour(one)
            axes.errorbar(sizes * shift, curve["value"], errors, color=colour, marker="o", ms=4, lw=1.4, elinewidth=0.9)
        axes.set(xscale="log", xlabel="Labelled people", ylabel="Mean AUROC")
        axes.set_xticks(sizes, [*(f"{size:,}" for size in sizes[:-1]), "all"])
        axes.xaxis.set_minor_locator(NullLocator())
        _legend(drawn.figure, findings)
        return drawn.svg()


def _pairs(
    findings: StudyFindings, contender: Contender, kind: str, x: str, y: str, cells: Disclosure
) -> tuple[pd.Series, pd.Series]:
    across, up = findings.select(contender, kind, x), findings.select(contender, kind, y)
    enough = cells.describes(across[["n_cases", "n_controls"]].min(axis=1).to_numpy())
    return across["value"][enough].map(_two_digits), up["value"][enough].map(_two_digits)


def _two_digits(share: float) -> float:
    return significant(share, 2)


def _dot(axes: Axes, row: Row, position: float, colour: str, size: float = 6) -> None:
    if row is not None:
        axes.plot([row.lower, row.upper], [position, position], color=colour, linewidth=size / 3.5)
        axes.plot(row.value, position, "o", color=colour, markersize=size)


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")


def _log_square(axes: Axes) -> None:
    """Equal log axes in percent, with the diagonal."""
    corners = np.array(axes.dataLim.extents)
    low, high = (corners.min() / 1.4, min(corners.max() * 1.4, 1.1)) if np.isfinite(corners).all() else (0.01, 1)
    axes.plot([low, high], [low, high], color=MUTED, linewidth=0.8, linestyle="--", zorder=1)
    axes.set(xscale="log", yscale="log", xlim=(low, high), ylim=(low, high))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3) if high / low > 8 else (1, 2, 3, 5, 7)))
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
        axis.set_minor_locator(NullLocator())
        axis.set_minor_formatter(NullFormatter())


def _legend(figure: Figure, findings: StudyFindings) -> None:
    shown = charted(findings)
    handles = [Line2D([], [], color=findings.colour(one), marker="o", linestyle="", label=one.label) for one in shown]
    figure.legend(handles=handles, loc="outside upper right", ncols=len(shown), handletextpad=0.1, columnspacing=1.2)
