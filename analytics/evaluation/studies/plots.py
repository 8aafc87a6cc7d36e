"""A study's figures: the flow of people, and each target's calibration and decision curves."""

import textwrap
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import PercentFormatter

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.comparison.compare import Contender
from phevec.analytics.evaluation.report.findings import StudyFindings
from phevec.analytics.evaluation.studies.people import GROUPS
from phevec.analytics.evaluation.studies.verdict import decision_curve
from phevec.analytics.evaluation.tasks.study import Study, Target
from phevec.analytics.pages.charts import MUTED, RULE, chart

_BOX = {"boxstyle": "round,pad=0.5", "facecolor": "#f5f7f9", "edgecolor": RULE}
_ARROW = {"arrowstyle": "->", "color": MUTED, "shrinkA": 0, "shrinkB": 0}
_SIZE: dict[str, Any] = {
    "width": 4.9,
    "height": 3.7,
    "margins": {"left": 0.15, "right": 0.96, "bottom": 0.13, "top": 0.92},
}


def flow(study: Study, cells: Disclosure) -> Markup:
    """Each criterion that removed somebody, and then the split."""
    start, *steps = study.attrition
    steps = [step for step in steps if step.removed]
    with chart("The flow of people into the study", width=7.6, height=1.5 + 0.85 * len(steps)) as drawn:
        axes = drawn.figure.add_subplot(xlim=(0, 1), ylim=(len(steps) + 1.4, -0.4))
        axes.set_axis_off()
        for row, step in enumerate([start, *steps]):
            said = f"{cells.count(step.remaining)} {'people remain' if row else textwrap.shorten(step.reason, 50)}"
            axes.text(0.25, row, said, ha="center", va="center", bbox=_BOX, zorder=3)
            if row:
                axes.annotate("", (0.25, row - 0.2), (0.25, row - 1), arrowprops=_ARROW, zorder=1)
                axes.annotate("", (0.5, row - 0.5), (0.25, row - 0.5), arrowprops=_ARROW, zorder=1)
                axes.text(
                    0.51,
                    row - 0.5,
                    textwrap.fill(f"{cells.count(step.removed)} left out: {step.reason}", 52),
                    va="center",
                    color=MUTED,
                )
        for x, (name, split) in zip((0.09, 0.29, 0.49), GROUPS.items(), strict=True):
            count = cells.count(len(np.unique(study.person[study.split(split)])))
            axes.annotate("", (x, len(steps) + 0.7), (0.25, len(steps)), arrowprops=_ARROW, zorder=1)
            axes.text(x, len(steps) + 1, f"{name}\n{count}", ha="center", va="center", bbox=_BOX, zorder=3)
        return drawn.svg()


def calibration(findings: StudyFindings, target: Target, cells: Disclosure) -> Markup:
    """A band of risk with a few cases, or a few controls, is left out."""
    with chart(f"Calibration: {target.name}", **_SIZE) as drawn:
        axes, top = drawn.figure.add_subplot(title="Calibration", xlabel="Predicted risk", ylabel="Observed"), 1e-3
        for one in findings.comparison.trials:
            predicted, observed = (findings.select(one, "calibration", name) for name in ("predicted", "observed"))
            kept = (
                (observed["target"] == target.id) & cells.describes(observed[["n_cases", "n_controls"]].min(axis=1))
            ).to_numpy()
            x, y, lower, upper = (
                np.array([significant(value, 2) for value in column[kept]])
                for column in (predicted["value"], observed["value"], observed["lower"], observed["upper"])
            )
            is_judged, colour = one in findings.judged, findings.colour(one)
            axes.plot(
                x,
                y,
                marker="o",
                markersize=4 if is_judged else 2,
                lw=1.6 if is_judged else 0.8,
                color=colour,
                label=one.label,
            )
            if is_judged:
                axes.vlines(x, lower, upper, color=colour, lw=0.8)
            top = max(top, *x, *(upper if is_judged else y), 0)
        axes.axline((0, 0), slope=1, color=MUTED, lw=0.8, ls=":")
        axes.set(xlim=(0, min(1.05 * top, 1)), ylim=(0, min(1.05 * top, 1)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper left")
        return drawn.svg()


def decision(findings: StudyFindings, target: Target, cells: Disclosure) -> Markup:
    """Net benefit is drawn in steps of several people."""
    first = next(iter(findings.comparison.trials))
    counted = findings.get(first, "target", "auroc", target=target.id)
    step = significant(cells.minimum / 4 / cells.rounded_up(counted.n_cases + counted.n_controls), 1)
    lines: dict[tuple[Contender, str], dict[str, Any]] = {
        (one, "net_benefit"): {
            "color": findings.colour(one),
            "label": one.label,
            "lw": 1.6 if one in findings.judged else 0.9,
        }
        for one in findings.comparison.trials
    }
    lines[first, "act_on_all"] = {"color": MUTED, "label": "act on everyone", "lw": 0.8, "ls": "--"}
    with chart(f"Decision curve: {target.name}", **_SIZE) as drawn:
        axes = drawn.figure.add_subplot(
            title="Decision curve", xlabel="Risk at which one acts", ylabel="Net benefit, in cases for 100 people"
        )
        for (one, name), style in lines.items():
            curve = decision_curve(findings, one, target, name)
            axes.plot(curve["threshold"], 100 * step * np.round(curve["value"] / step), **style)
        axes.axhline(0, color=MUTED, lw=0.8, ls=":", label="act on nobody")
        top = 110 * significant(findings.get(first, "target", "incidence", target=target.id).value, 2)
        axes.set(xlim=(0, None), ylim=(-0.15 * top, top))
        axes.locator_params("x", nbins=5)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper right")
        return drawn.svg()
