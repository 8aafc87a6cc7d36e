"""What a study found for each outcome, in plain words."""

from dataclasses import dataclass
from functools import cached_property

from tabulate import tabulate

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.comparison.compare import ALL_BASELINES, DEMOGRAPHICS, Comparison, Contender
from phevec.analytics.evaluation.report.findings import Row, StudyFindings
from phevec.analytics.evaluation.report.summary import with_interval
from phevec.analytics.evaluation.tasks.study import Target

SLOPE_MARGIN, INTERCEPT_MARGIN = 0.15, 0.15
"""Calibration this near its ideal is good enough to act on."""
_WIDEST_SLOPE = 0.6
"""An interval that is wider holds 1 for want of cases."""
_NEAR_CHANCE = 0.6
"""An AUROC whose interval reaches from 0.5 to above this is unknown for want of cases."""
_GRADES = {0.8: "well", 0.7: "moderately well", 0.0: "only weakly"}


@dataclass(frozen=True)
class Verdict:
    """Of one model for one outcome and horizon."""

    findings: StudyFindings
    model: Contender
    target: Target
    cells: Disclosure

    def figure(self, name: str) -> Row:
        return self.findings.get(self.model, "target", name, target=self.target.id)

    @cached_property
    def gains(self) -> dict[str, Row]:
        found = {
            name: self.findings.get(self.model, "difference", "auroc", target=self.target.id, against=name)
            for name in ALL_BASELINES
        }
        return {name: gain for name, gain in found.items() if gain}

    @property
    def discriminates(self) -> bool:
        return bool(self.figure("auroc").lower > 0.5)

    @property
    def is_at_chance(self) -> bool:
        return not self.discriminates and self.figure("auroc").upper < _NEAR_CHANCE

    @property
    def headline(self) -> str:
        label, behind, level = self.model.label, self._baselines("worse"), self._baselines("unclear")
        if not self.discriminates:
            said = "does no better than chance" if self.is_at_chance else "is not shown to be better than chance"
            return f"Prefer {behind[0]}: {label} {said}." if behind else f"{label} {said}."
        if behind:
            return f"Prefer {behind[0]}: {label} is behind it."
        if DEMOGRAPHICS in level:
            return f"{label} is not shown to be better than age, sex and the number of codes alone."
        if level:
            return f"{label} is of use, and is not shown to be better than {_listed(level, 'or')}."
        return f"{label} beats every baseline." if self.gains else f"Only {label} was fitted."

    @property
    def tone(self) -> str:
        """The class of its badge."""
        if not self.discriminates or self._baselines("worse") or self._miscalibrations:
            return "bad"
        return "" if self._baselines("unclear") else "good"

    @property
    def sentences(self) -> list[str]:
        return [text for text in (self._ranking, self._calibration, self._benefit) if text]

    @property
    def _ranking(self) -> str:
        auroc = self.figure("auroc")
        grade = next(words for least, words in _GRADES.items() if auroc.value >= least)
        unable = "It cannot rank people" if self.is_at_chance else "Too few cases tell whether it can rank people"
        ranks = f"It ranks people {grade}" if self.discriminates else unable
        ahead = f", ahead of {_listed(self._baselines('better'), 'and')}" if self._baselines("better") else ""
        return f"{ranks}, with an AUROC of {with_interval(auroc, '.3f')}{ahead}."

    @property
    def _miscalibrations(self) -> list[str]:
        slope, level, faults = self.figure("calibration_slope"), self.figure("calibration_intercept"), []
        if level and _departs(level, 0, INTERCEPT_MARGIN):
            faults.append("too high" if level.value < 0 else "too low")
        if slope and self.discriminates and _departs(slope, 1, SLOPE_MARGIN):
            faults.append("too extreme" if slope.value < 1 else "too close to the average")
        return faults

    @property
    def _calibration(self) -> str:
        slope = self.figure("calibration_slope")
        if self._miscalibrations:
            words = f"Its risks are {_listed(self._miscalibrations, 'and')}"
        elif slope is None or not slope.upper - slope.lower < _WIDEST_SLOPE or _departs(slope, 1, SLOPE_MARGIN):
            words = "Its calibration is uncertain"
        else:
            words = "Its risks agree with what happened"
        if not self.findings.shown(self.model, "incidence", self.cells, self.target):
            return f"{words}."
        predicted, observed = (share(self.figure(name).value) for name in ("mean_risk", "incidence"))
        return f"{words}. On average it gave {predicted}, and {observed} had the outcome."

    @property
    def _benefit(self) -> str:
        if not (self.discriminates and self.findings.shown(self.model, "net_benefit", self.cells, self.target)):
            return ""
        own, everyone = (
            decision_curve(self.findings, self.model, self.target, name) for name in ("net_benefit", "act_on_all")
        )
        helps = own["threshold"].to_numpy()[
            (own["lower"].to_numpy() > 0) & (own["value"].to_numpy() > everyone["value"].to_numpy() + 1e-6)
        ]
        if not len(helps):
            return "Acting on it is not shown to beat acting on everyone or on nobody."
        span = share(helps[0]) if len(helps) == 1 else f"{share(helps[0])} to {share(helps[-1])}"
        return (
            f"Acting on it beats acting on everyone or on nobody at {len(helps)} of {len(own)} thresholds, from {span}."
        )

    def _baselines(self, verdict: str) -> list[str]:
        return [name for name, gain in self.gains.items() if gain.verdict == verdict]


def verdicts(findings: StudyFindings, cells: Disclosure) -> dict[Target, list[Verdict]]:
    """Every named model gets one. Picking the best by its test figures would flatter it."""
    models = [one for one in findings.comparison.trials if one in findings.judged]
    targets = findings.comparison.study.labels.targets
    return {target: [Verdict(findings, one, target, cells) for one in models] for target in targets}


def summary(comparison: Comparison, synthetic: bool, min_cell_size: int) -> str:
    findings, cells, study = StudyFindings(comparison), Disclosure(min_cell_size), comparison.study
    people = f"{cells.count(study.attrition[-1].remaining)} {study.attrition[0].reason}"
    lines = [f"{findings.title}, of about {people}{', on synthetic data' if synthetic else ''}."]
    for target, own in verdicts(findings, cells).items():
        rows = [
            [
                one.model_id,
                with_interval(findings.get(one, "target", "auroc", target=target.id), ".3f"),
                with_interval(findings.get(one, "target", "calibration_slope", target=target.id), ".2f"),
                with_interval(findings.shown(one, "brier", cells, target), ".4f"),
            ]
            for one in comparison.trials
        ]
        table = tabulate(
            rows, ["model", "AUROC (95% interval)", "calibration slope", "Brier score"], "plain", disable_numparse=True
        )
        said = [line for one in own for line in (one.headline, *(f"  {text}" for text in one.sentences))]
        lines += ["", f"{target.name}:", *(f"  {line}" for line in (*said, *table.splitlines()))]
    skipped = [f"Skipped: {target.name}, with {reason}." for target, reason in study.labels.skipped.items()]
    return "\n".join([*lines, "", *skipped, *study.differences, *study.notes]).rstrip()


def decision_curve(findings: StudyFindings, model: Contender, target: Target, name: str) -> Row:
    """Its rows of figures, in order of `threshold`."""
    found = findings.select(model, "decision", name)
    found = found[found["target"] == target.id]
    return found.assign(threshold=found["level"].astype(float)).sort_values("threshold")


def share(value: float) -> str:
    """To two digits, since more would give back a count."""
    return f"{significant(100 * value, 2):g}%"


def _departs(row: Row, ideal: float, margin: float) -> bool:
    return bool(abs(row.value - ideal) > margin and not row.lower <= ideal <= row.upper)


def _listed(names: list[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
