"""Patients' risks of one task, by the rule and the functions that `phevec predict` uses."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from phevec.analytics.evaluation.history_risks import risks_of, with_covariates
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.settings import StudySettings
from phevec.analytics.evaluation.tasks.catalogue import scoring_rule
from phevec.analytics.evaluation.tasks.population import WITHOUT_HISTORY
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.serving.package import Description
from phevec.analytics.serving.patients import Patient
from phevec.histories import TRAITS
from phevec.modeling.model import Model
from phevec.warehouse.database import Database

NEEDS_COHORTS = "needs cohort_ids, since no history shows who is in a cohort"


def patient_risks(
    db: Database, patients: Sequence[Patient], model: Model, reads: Collection[str], probes: Probes, about: Description
) -> Iterator[list[dict[str, Any]]]:
    """For each of `patients`, who share an index date, a `RISK` for each target. `reads` are the model's columns."""
    origin, day = probes.origin, patients[0].index_date
    question = origin.settings.question if isinstance(origin.settings, StudySettings) else None
    people, ruled_out = scoring_rule(origin.task)(StudyData(db), probes.targets, day, origin.settings)
    reasons = {(person, target): why for person, target, why in ruled_out.order("reason DESC").fetchall()}
    scored = (row for batch in risks_of(model, probes, with_covariates(db, people)) for row in batch.to_pylist())
    found = {(row["person_id"], row["target"]): row for row in scored}
    # The rules read sex and age too, whether or not a probe does.
    needed = ["birth_date", *(one for one in TRAITS if one in ("sex", *reads) or probes.covariates.levels.get(one))]
    shared = {
        "task": origin.task,
        "analysis_id": origin.analysis_id,
        "cohort": question and about.cohorts[question.target],
    }

    def reason_for(patient: Patient, target: str) -> str | None:
        if lacking := patient.lacks(needed):
            return lacking
        is_first_entry = target.startswith("cohort:") and question and not question.keep_earlier_outcomes
        if patient.cohorts is None and (is_first_entry or target.startswith("cohort-")):
            return NEEDS_COHORTS
        if not patient.events:
            return next(iter(WITHOUT_HISTORY))
        if why := reasons.get((patient.number, None)) or reasons.get((patient.number, target)):
            is_inferred = why.startswith("observed for") and patient.observed_from is None
            return f"{why}, counted from the first code; give observed_from" if is_inferred else why
        if row := found.get((patient.number, target)):
            has_begun = question and (day - row["index_date"]).days >= question.start_day
            is_unsure = has_begun and target.startswith("emergency-") and not patient.has_visit_kinds
            return "needs visit_kinds, to tell whether it has happened since the entry" if is_unsure else None
        if patient.observed_from and patient.observed_from > day:
            return "not in observation on the index date"
        if question and patient.cohorts is not None:
            return "not in the study's cohort, or past its last horizon"
        return next(iter(WITHOUT_HISTORY))

    def risk(patient: Patient, target: str) -> dict[str, Any]:
        row = None if (reason := reason_for(patient, target)) else found[patient.number, target]
        own = {"risk": row and row["risk"], "index_date": row and row["index_date"].isoformat(), "reason": reason}
        return {"target": target, "name": about.names[target]} | own | shared

    for patient in patients:
        yield [risk(patient, target) for target in probes.targets]
