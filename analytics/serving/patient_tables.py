"""A warehouse of a few patients, in memory, on which the warehouse's own queries run unchanged."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from phevec.analytics.evaluation.tasks.phecodes import phecodes_of
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.serving.package import Package
from phevec.analytics.serving.patients import Patient
from phevec.code_spelling import DRUGS, LABS
from phevec.histories import TRAITS, UNKNOWN_TRAIT
from phevec.warehouse.database import Database, connect
from phevec.warehouse.table import StoredRows, Table
from phevec.warehouse.tables.build import CODE_EVENT, PERSON_PHECODE, PHECODE, PHECODE_MAP

_NO_DIAGNOSES = ("ICD9Proc", "ICD10PCS", "CPT4", "HCPCS", DRUGS, LABS)


class _InMemory(Database):
    """Each table is made when a query first reads it. One that is not given is empty."""

    given: Mapping[str, pa.Table]

    def view(self, table: Table, stored: StoredRows | None = None) -> str:
        if (table.name,) not in self._views:
            if table is PERSON_PHECODE:
                rows = phecodes_of(StudyData(self), self.read(CODE_EVENT))
            elif (own := self.given.get(table.name)) is not None and own.num_rows:
                absent = {name: pa.nulls(own.num_rows) for name in table.names if name not in own.column_names}
                rows = self.connection.from_arrow(
                    pa.table(dict(zip(own.column_names, own.columns, strict=True)) | absent)
                )
            else:
                return super().view(table, stored)
            self.typed(table, rows).create(table.name)
            self._views[table.name,] = f'main."{table.name}"'
        return self._views[table.name,]


@contextmanager
def tables_of(patients: Sequence[Patient], package: Package) -> Iterator[Database]:
    """Everyone is alive and observed on their index date. Nothing reaches a disk, or outlives the request.

    Somebody whose cohorts are not given enters each study's target on that day.
    """
    people, periods, visits, events, entries = [], [], [], [], []
    for patient in patients:
        own, day = {"person_id": patient.number}, patient.index_date
        people.append(
            own | dict.fromkeys(TRAITS, UNKNOWN_TRAIT) | patient.traits | {"birth_date": patient.birth_date or day}
        )
        start = patient.observed_from or min((event.day for event in patient.events), default=day)
        periods.append(own | {"start_date": start, "end_date": date.max})
        visits += [own | {"start_date": first, "end_date": last, "kind": kind} for first, last, kind in patient.visits]
        for event in patient.events:
            vocabulary, _, code = event.code.partition(":")
            events.append(own | event._asdict() | {"event_date": event.day, "vocabulary_id": vocabulary, "code": code})
        assumed = [(number, day, day) for number in package.description.cohorts]
        entries += [
            {
                "cohort_definition_id": number,
                "subject_id": patient.number,
                "cohort_start_date": first,
                "cohort_end_date": last,
            }
            for number, first, last in (assumed if patient.cohorts is None else patient.cohorts)
        ]
    codes = {(event["vocabulary_id"], event["code"]) for event in events}
    names = [{"vocabulary_id": one, "code": code, "is_diagnosis": one not in _NO_DIAGNOSES} for one, code in codes]
    rows = {"person": people, "observation_period": periods, "visit": visits, "code_event": events}
    rows |= {"cohort": entries, "code_name": names}
    links = package.tables[PHECODE_MAP.name]
    with connect(_no_files) as opened:
        db = _InMemory(opened.connection, _no_files)
        db.given = {name: pa.Table.from_pylist(own) for name, own in rows.items()} | {
            PHECODE.name: package.tables[PHECODE.name],
            PHECODE_MAP.name: links.filter(pc.is_in(links["code"], pa.array([code for _, code in codes], pa.string()))),
        }
        yield db


def _no_files(table: Table) -> StoredRows:
    return StoredRows([], table.names)
