"""Test a frozen study on the people who have entered its target since, and recalibrate it on them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import ndtr
from scipy.stats import false_discovery_control
from tabulate import tabulate

from phevec.analytics.evaluation.comparison.compare import DEMOGRAPHICS
from phevec.analytics.evaluation.comparison.examination import Examination
from phevec.analytics.evaluation.comparison.figures import figure
from phevec.analytics.evaluation.comparison.horizons import measure_at_horizon, recalibrated
from phevec.analytics.evaluation.encoding import study_vectors
from phevec.analytics.evaluation.kept_probes import keep_as_latest, kept_probes
from phevec.analytics.evaluation.metrics.bootstrap import standard_error
from phevec.analytics.evaluation.probes.design import Columns
from phevec.analytics.evaluation.risks import Scoring, require_same_question
from phevec.analytics.evaluation.settings import StudySettings
from phevec.analytics.evaluation.studies.verdict import INTERCEPT_MARGIN, SLOPE_MARGIN
from phevec.analytics.evaluation.tasks.cohort_study import prepare_study, question_of
from phevec.analytics.evaluation.tasks.population import Removals
from phevec.analytics.evaluation.tasks.study import Study
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.settings import AnalyticsSettings
from phevec.errors import Unsupported
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.warehouse.database import constant
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.evaluation import STUDY_CHECK

_MARGINS = {"auroc": 0.02, "calibration_slope": SLOPE_MARGIN, "calibration_intercept": INTERCEPT_MARGIN}
"""A smaller change does not matter, however sure it is."""
_WORDS = {"auroc": "AUROC", "calibration_slope": "calibration slope", "calibration_intercept": "calibration intercept"}


class NewPeopleSettings(StudySettings):
    """For a frozen study, to which everyone is new."""

    everyone_is_tested: ClassVar[bool] = True


@dataclass(frozen=True)
class Checked:
    study: str
    model_id: str
    entered_after: date | None
    """None for a study from another site, to which every entry is new."""
    figures: pd.DataFrame = field(repr=False, compare=False)
    """This check's rows of `study_check`, with each `target`'s name."""
    skipped: tuple[str, ...]
    recalibrated: bool

    @property
    def discrimination_slipped(self) -> bool:
        return bool((self.figures["has_slipped"] & (self.figures["name"] == "auroc")).any())

    @property
    def calibration_slipped(self) -> bool:
        return bool((self.figures["has_slipped"] & (self.figures["name"] != "auroc")).any())

    def __str__(self) -> str:
        rows = [
            [
                row.target,
                _WORDS[row.name],
                f"{row.expected:.3f}",
                f"{row.value:.3f} ({row.lower:.3f} to {row.upper:.3f})",
                "slipped" if row.has_slipped else "no clear slip",
            ]
            for row in self.figures.itertuples()
        ]
        table = tabulate(rows, ["outcome", "", "expected", "now (95% interval)", ""], "plain", disable_numparse=True)
        again = f"Fit it again with `phevec study {self.study} --model {self.model_id}`."
        discrimination = (
            f"Discrimination has slipped. {again}"
            if self.discrimination_slipped
            else "Discrimination has not clearly slipped."
        )
        calibration = "Calibration has slipped." if self.calibration_slipped else "Calibration has not clearly slipped."
        if self.recalibrated:
            calibration += " The risks are now recalibrated on these people, and the next check starts after them."
        elif self.calibration_slipped:
            calibration += f" `phevec study {self.study} --recalibrate` fits the risks to these people."
        heading = f"Study {self.study} from {self.model_id}, on {_entries_after(self.entered_after)}:"
        return "\n".join(
            [heading, *(f"  {line}" for line in table.splitlines()), *self.skipped, discrimination, calibration]
        )


def _entries_after(day: date | None) -> str:
    return f"people who entered after {day}" if day else "all of this site's entries"


class StudyCheck:
    def __init__(
        self, job: Publication, site: AnalyticsSettings, registry: Registry, loaded: LoadedModel, name: str
    ) -> None:
        self._job, self._site, self._registry, self._loaded = job, site, registry, loaded
        self._probes = kept_probes(registry, loaded.version, name)
        require_same_question(job, loaded.version, self._probes)

    def stage(self, *, recalibrate: bool) -> Checked:
        job, probes, origin = self._job, self._probes, self._probes.origin
        question = question_of(origin.settings).model_copy(update={"test_after": None})
        settings = NewPeopleSettings.model_validate(
            self._site.evaluate.model_dump() | {"question": question, "protocol": "held-out"}
        )
        try:
            (prepared,) = prepare_study(StudyData.of(job), None, settings, self._seen())
        except Unsupported as reason:
            raise Unsupported(
                f"{question.name} cannot be checked yet on {_entries_after(origin.index_date)}. A stored cohort gains "
                f"entries only when `phevec cohort {question.target}` is run again, as does an outcome's.\n{reason}"
            ) from None
        study, model = prepared.study, self._loaded.model
        shared = [number for number, target in enumerate(study.labels.targets) if target.id in probes.targets]
        if not shared:
            raise Unsupported(f"The new entries have too few cases of each outcome that {question.name} predicts.")
        vectors = None if model.method == DEMOGRAPHICS else next(study_vectors(model, prepared))
        columns = Columns(probes.covariates.matrix(study.rows), vectors)
        figures = pd.DataFrame(self._figures(study, shared, columns, settings))
        is_sure = false_discovery_control(figures.pop("p_value")) <= settings.false_discovery_rate
        figures["has_slipped"] = is_sure & figures.pop("matters")
        same = {"analysis_id": job.job_id, "build_id": job.build.build_id, "study": question.name}
        figures = figures.assign(**same, model_id=self._loaded.model_id, entered_after=origin.index_date)
        job.stage(STUDY_CHECK, pa.Table.from_pandas(figures), replace={"analysis_id": [job.job_id]})
        if recalibrate:
            moved = origin.model_copy(update={"analysis_id": job.job_id, "index_date": study.index_date})
            self._probes = replace(probes, origin=moved, fitted=recalibrated(probes, study, columns))
            self._score_again()
        skipped = [f"Not checked: {target.name}, with {reason}." for target, reason in study.labels.skipped.items()]
        return Checked(question.name, self._loaded.model_id, origin.index_date, figures, tuple(skipped), recalibrate)

    def keep(self) -> None:
        """Once published: recalibrated probes become the study's own."""
        if self._probes.origin.analysis_id == self._job.job_id:
            keep_as_latest(self._registry, self._loaded.version, self._probes)

    def _seen(self) -> Removals:
        """Whoever the study was fitted on, and whoever's follow-up the model was pretrained on."""
        if self._probes.origin.index_date is None:
            return {}
        day, model = constant(self._probes.origin.index_date), self._loaded.model
        removals = {
            f"entered by {self._probes.origin.index_date}": f"index_date <= {day}",
            "in the study's own training or validation people": f"split <> 'test' AND first_entry_date <= {day}",
        }
        if model.is_foreign or model.encoder.is_sparse or model.method == DEMOGRAPHICS:
            return removals
        condition = f"split <> 'test' AND index_date < {constant(model.build.last_day)}"
        return removals | {"the model was trained on their follow-up": condition}

    def _figures(
        self, study: Study, shared: list[int], columns: Columns, settings: StudySettings
    ) -> Iterator[dict[str, Any]]:
        examination, everyone = Examination(study.rows, settings, factors=()), np.arange(len(study.rows))
        targets = [study.labels.targets[number] for number in shared]
        logits = self._probes.only(tuple(target.id for target in targets)).fitted.logits(columns)
        for number, target, own in zip(shared, targets, logits.T, strict=True):
            measured, _ = measure_at_horizon(study, examination, everyone, number, own)
            ideal = {
                "auroc": self._probes.origin.auroc[target.id],
                "calibration_slope": (1, 0),
                "calibration_intercept": (0, 0),
            }
            for name, (expected, error) in ideal.items():
                draws = measured.draws[name]
                if np.isfinite([draws[0], standard_error(draws)]).all():
                    slip = expected - draws[0] if name == "auroc" else abs(draws[0] - expected)
                    yield figure("target", name, draws, min(measured.counts), **measured.counts._asdict()) | {
                        "target": target.name,
                        "outcome": target.outcome,
                        "days": target.days,
                        "expected": float(expected),
                        "p_value": 2 * ndtr(-abs(slip) / max(np.hypot(standard_error(draws), error), 1e-9)),
                        "matters": slip > _MARGINS[name],
                    }

    def _score_again(self) -> None:
        own = (self._loaded.model_id, self._probes.origin.task)
        for risks in self._job.manifest.of_kind("risks"):
            if (risks.model_id, risks.task) == own:
                Scoring(self._job, self._registry).answer(self._loaded, self._probes, risks)
