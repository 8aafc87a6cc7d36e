"""Patients' subtypes and strata, by the functions that `phevec subtypes --assign` uses."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from phevec.analytics.serving.package import Description
from phevec.analytics.serving.patient_risks import NEEDS_COHORTS
from phevec.analytics.serving.patients import Patient
from phevec.analytics.serving.signature import SUBTYPE
from phevec.analytics.subtypes.encoded_cases import EncodedCases
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.selection import COHORT_PREFIX, Request, select
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.modeling.model import Model
from phevec.warehouse.database import Database

_Case = tuple[int, str]
"""A patient's number, and a disease."""


def patient_subtypes(
    db: Database,
    patients: Sequence[Patient],
    model: Model,
    reads: Collection[str],
    subtypes: Mapping[str, FrozenSubtypes],
    about: Description,
) -> Iterator[list[dict[str, Any]]]:
    """For each of `patients`, a `SUBTYPE` for each disease. `reads` are the columns that the model's vectors need."""
    assigned, strata = _assigned(db, model, subtypes) if subtypes else ({}, {})

    def subtype(patient: Patient, disease: str) -> dict[str, Any]:
        frozen, case = subtypes[disease], (patient.number, disease)
        fit = {"phecode": disease, "name": about.names[disease], "verdict": frozen.verdict.outcome}
        blank = dict.fromkeys(SUBTYPE) | fit | {"flagged": frozen.verdict.flagged, "strata": []}
        if disease.startswith(COHORT_PREFIX) and patient.cohorts is None:
            return blank | {"reason": NEEDS_COHORTS}
        if (row := assigned.get(case)) is None:
            return blank | {"reason": "not a case by the index date"}
        if lacking := patient.lacks(dict.fromkeys([*reads, "sex"])):
            return blank | {"reason": lacking}
        return blank | {
            **{name: row[name].isoformat() for name in ("onset_date", "landmark")},
            **{name: row[name] for name in ("subtype", "probability", "probabilities")},
            "label": frozen.labels[row["subtype"] - 1],
            "is_provisional": row["landmark"] > patient.index_date,
            "strata": strata.get(case, []),
        }

    for patient in patients:
        yield [subtype(patient, disease) for disease in subtypes]


def _assigned(
    db: Database, model: Model, subtypes: Mapping[str, FrozenSubtypes]
) -> tuple[dict[_Case, dict[str, Any]], dict[_Case, list[dict[str, Any]]]]:
    selection = select(db, Request((), every=True), 1, stored=list(subtypes))
    if not (held := {disease: one for disease, one in subtypes.items() if selection.n_cases[disease]}):
        return {}, {}
    landmarks = {disease: one.landmark_years for disease, one in held.items()}
    cases = EncodedCases(selection, model, landmarks, SubtypeSettings.parse({}))
    parts = cases.assigned({disease: one.mixture for disease, one in held.items()})
    assigned = {(row["person_id"], row["phecode"]): row for part in parts for row in part.to_pylist()}
    cut = {disease: one.strata for disease, one in held.items() if one.strata}
    strata = defaultdict(list)
    for part in cases.stratified({disease: one.rule for disease, one in cut.items()}):
        for row in part.to_pylist():
            own, axis = cut[row["phecode"]], row["axis"] - 1
            strata[row["person_id"], row["phecode"]].append(
                {name: row[name] for name in ("axis", "stratum", "score")}
                | {"label": own.labels[axis][row["stratum"] - 1]}
                | {"is_stable": min(own.stability[axis]) >= own.min_stability}
            )
    return assigned, strata
