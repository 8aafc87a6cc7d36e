"""What `mlflow.pyfunc.load_model` returns for a package: histories in, the warehouse's risks and subtypes out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.serving.package import Package
from phevec.analytics.serving.patient_risks import patient_risks
from phevec.analytics.serving.patient_subtypes import patient_subtypes
from phevec.analytics.serving.patient_tables import tables_of
from phevec.analytics.serving.patients import Patient, PatientReader
from phevec.analytics.serving.signature import COLUMNS, outputs
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.errors import InputError
from phevec.histories import TRAITS, UNKNOWN_TRAIT, Histories
from phevec.modeling.model import Model
from phevec.modeling.pyfunc import CodeListEncoder, as_cells
from phevec.modeling.serving.request import EXAMPLE, as_frame, rows_of, vector_column
from phevec.warehouse.database import Database
from phevec.warehouse.known import histories_at

_AS_FRAME = partial(as_frame, columns=COLUMNS)
_SUBTYPES = "subtypes"


class PatientScorer:
    def __init__(self, model: Model, package: Package) -> None:
        self._model, self._package = model, package
        self._reader, self._reads = PatientReader(model.vocabulary, package), _columns_read(model)
        (self._vector_column,) = vector_column(model)
        # MLflow's server answers on several threads.
        self._lock = Lock()

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """One row for each history. The parameters `tasks` and `targets` narrow what is scored."""
        probes, subtypes = self._asked(*(set((params or {}).get(name, ())) for name in ("tasks", "targets")))
        by_day: dict[date, list[Patient]] = defaultdict(list)
        for patient in map(self._reader.read, rows_of(model_input, COLUMNS)):
            by_day[patient.index_date].append(patient)
        answers: dict[int, dict[str, Any]] = {}
        with self._lock:
            for patients in by_day.values():
                answers |= self._scored(patients, probes, subtypes)
        return pd.DataFrame([answers[number] for number in sorted(answers)], columns=list(outputs(self._model)))

    def _asked(self, tasks: set[str], targets: set[str]) -> tuple[list[Probes], dict[str, FrozenSubtypes]]:
        package = self._package
        known = dict.fromkeys([*(one.origin.task for one in package.probes), _SUBTYPES])
        if tasks - known.keys():
            raise InputError(f"The parameter tasks names one that this model lacks. Choose from {', '.join(known)}.")
        if targets - package.description.names.keys():
            raise InputError("The parameter targets names one that this model lacks. Without it, an answer lists all.")
        probes = [one for one in package.probes if one.origin.task in (tasks or known)]
        if targets:
            probes = [one.only(own) for one in probes if (own := tuple(filter(targets.__contains__, one.targets)))]
        subtypes = package.subtypes if _SUBTYPES in (tasks or known) else {}
        return probes, {disease: one for disease, one in subtypes.items() if disease in (targets or subtypes)}

    def _scored(
        self, patients: Sequence[Patient], probes: Sequence[Probes], subtypes: Mapping[str, FrozenSubtypes]
    ) -> dict[int, dict[str, Any]]:
        """Of patients who share an index date, by their rows."""
        model, reads, about = self._model, self._reads, self._package.description
        with tables_of(patients, self._package) as db:
            risks = [list(patient_risks(db, patients, model, reads, one, about)) for one in probes]
            assigned = list(patient_subtypes(db, patients, model, reads, subtypes, about))
            vectors = self._vectors(db, patients)
        answers = {}
        for place, patient in enumerate(patients):
            lacking = patient.lacks(reads) or (None if patient.number in vectors else "needs a code by the index date")
            answers[patient.number] = {
                "model_id": about.model_id,
                "index_date": patient.index_date.isoformat(),
                "risks": [risk for own in risks for risk in own[place]],
                "subtypes": assigned[place],
                "notes": [*patient.notes, *([f"The vector {lacking}."] if lacking else [])],
                # spark_udf takes no null map.
                self._vector_column: ({} if model.encoder.is_sparse else None) if lacking else vectors[patient.number],
            }
        return answers

    def _vectors(self, db: Database, patients: Sequence[Patient]) -> dict[int, Any]:
        """As `phevec encode` gives them, or without an index date as `phevec embed` does."""
        rows = db.sql("SELECT person_id, {day} AS index_date FROM {person}", day=patients[0].index_date)
        undated = [one.number for one in patients if not one.has_index_date]
        found: dict[int, Any] = {}
        for batch in histories_at(db, rows):
            is_undated = np.isin(batch["person_id"].to_numpy(), undated)
            for part in (batch.filter(~is_undated), batch.filter(is_undated).drop_columns("index_date")):
                if part.num_rows:
                    cells = as_cells(self._model, self._model.encode(Histories.from_arrow(part)))
                    found |= dict(zip(part["person_id"].to_pylist(), cells, strict=True))
        return found


def _columns_read(model: Model) -> list[str]:
    """Those of a person's columns that change the model's vectors. A made-up history shows which traits do."""
    encoder, plain = CodeListEncoder(model), EXAMPLE | dict.fromkeys(TRAITS, UNKNOWN_TRAIT)
    unknown = as_cells(model, encoder.predict(plain))

    def matters(trait: str) -> bool:
        levels = model.vocabulary.levels[trait]
        return any(as_cells(model, encoder.predict(plain | {trait: level})) != unknown for level in levels)

    return [*(["birth_date"] if model.encoder.reads_age else []), *filter(matters, TRAITS)]


def _load_pyfunc(path: str) -> PatientScorer:
    from phevec.modeling.serving.mlflow_api.prediction import guard_predict

    guard_predict(__name__, _AS_FRAME)
    model = Model.load(Path(path))
    return PatientScorer(model, Package.load(Path(path), model.encoder.dimension))
