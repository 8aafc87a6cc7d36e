"""`phenotyping`: does a person have a phecode? In the hidden form, the codes that say so are removed first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.index_date import NEVER
from phevec.analytics.evaluation.tasks.phecodes import (
    MAX_DIAGNOSES,
    Diagnoses,
    Phecode,
    phecodes_of,
    read_phecodes,
    ruled_out,
    unconfirmed,
)
from phevec.analytics.evaluation.tasks.population import (
    FEWER_PEOPLE,
    WITHOUT_HISTORY,
    Population,
    age_on,
    everyone_on,
    select,
    with_history,
)
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Part, Study, label, require_targets, sampled
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task, ToScore
from phevec.warehouse.database import Relation, collect
from phevec.warehouse.history_batches import history_batches

MAX_EVENTS = 50_000
"""In one history. The hidden form encodes a copy of it for each family that it holds."""


def prepare_phenotyping(data: StudyData, index_date: date, settings: EvaluateSettings) -> list[PreparedStudy]:
    """Both forms, on the same people. The hidden one is left out when it has nothing to score."""
    phecodes = read_phecodes(data, settings)
    removals = {**WITHOUT_HISTORY, f"more than {MAX_EVENTS:,} events": f"n_events > {MAX_EVENTS}"}
    population = select(data, with_history(data, everyone_on(data, index_date)), removals, settings)
    rows = population.rows
    diagnoses = Diagnoses.collect(rows, phecodes_of(data, population.events))
    labels = label(rows, (presence_of(phecode, diagnoses, settings) for phecode in phecodes), settings)
    labels = require_targets(sampled(labels, settings), "phenotyping", settings)
    visible = Study("phenotyping", index_date, rows, labels, population.attrition)
    scored = [phecode for phecode in phecodes if phecode.target not in labels.skipped]
    hidden = _hidden_form(population, visible, scored, diagnoses, settings)
    if hidden is None:
        note = "The hidden form is left out: without its family's codes, no phecode keeps enough cases."
        return [PreparedStudy(replace(visible, notes=[note]), population.histories)]
    return [PreparedStudy(visible, population.histories), hidden]


def presence_of(phecode: Phecode, diagnoses: Diagnoses, settings: EvaluateSettings) -> CaseDefinition:
    record = diagnoses.of(phecode.target.id)
    is_case = record.n_dates > 0
    removals = diagnoses.other_sex(phecode) | unconfirmed(is_case, record, settings)
    if settings.exclusions:
        removals["controls with a related phecode"] = diagnoses.any_by(phecode.exclusions, NEVER) & ~is_case
    return CaseDefinition(phecode.target, is_case, removals)


def _hidden_form(
    population: Population,
    visible: Study,
    phecodes: Sequence[Phecode],
    diagnoses: Diagnoses,
    settings: EvaluateSettings,
) -> PreparedStudy | None:
    rows = population.rows
    families = sorted({phecode.family for phecode in phecodes})
    copies = WithoutFamilies(population, families)
    changed = {families[part]: found[["age", "n_codes"]] for part, found in copies.covariates().groupby("part")}

    def definitions() -> Iterator[CaseDefinition]:
        for phecode in phecodes:
            target, is_case, removals, *_ = presence_of(phecode, diagnoses, settings)
            own = changed[phecode.family]
            emptied = rows.index.isin(own.index[own["n_codes"] == 0])
            yield CaseDefinition(target, is_case, {**removals, "no code outside its family": emptied})

    labels = label(rows, definitions(), settings)
    if not labels.targets:
        return None
    earlier = visible.labels
    labels = replace(labels, attrition=earlier.attrition | labels.attrition, skipped=earlier.skipped | labels.skipped)
    family_of = pd.Series([phecode.family for phecode in phecodes if phecode.target not in labels.skipped])
    parts = [Part(np.flatnonzero(family_of == family), changed[family].query("n_codes > 0")) for family in families]
    study = replace(visible, task=_HIDDEN.name, labels=labels, hidden=parts)
    return PreparedStudy(study, population.histories, copies.histories)


class WithoutFamilies:
    """For each family, which is one `part`, copies of the histories that hold its codes, without those codes.

    A vector depends on one history alone, so everyone else's stays as it is.
    """

    def __init__(self, population: Population, families: Sequence[str]) -> None:
        self._data, keep = population.data, population.data.db.keep
        self._events = keep(population.events)
        codes = self._data.sql(
            """SELECT DISTINCT list_position({families}, family) - 1 AS part, vocabulary_id, code
            FROM {phecode_map} JOIN {phecode} USING (phecode) WHERE part IS NOT NULL""",
            families=families,
        )
        self._codes = keep(codes)
        copies = self._data.sql(
            """SELECT *, row_number() OVER (ORDER BY part, row) AS copy
            FROM (SELECT DISTINCT part, person_id FROM {events} JOIN {codes} USING (vocabulary_id, code))
            JOIN (SELECT *, row_number() OVER (ORDER BY person_id) - 1 AS row FROM {people}) USING (person_id)""",
            events=self._events,
            codes=self._codes,
            people=population.people,
        )
        self._copies = keep(copies)

    def covariates(self) -> pd.DataFrame:
        """The `part`, `age` and `n_codes` of each copy, indexed by the study's row."""
        latest = self._events.aggregate("person_id, vocabulary_id, code, max(event_date) AS event_date")
        left = self._copied(latest, self._copies).aggregate("copy, max(event_date) AS last_date, count(*) AS n")
        copies = self._copies.join(left, "copy", "left").order("copy")
        wanted = copies.select(f"row, part, {age_on('last_date')} AS age, coalesce(n, 0) AS n_codes")
        found = collect(wanted, limit=MAX_DIAGNOSES, what="histories with a hidden family", remedy=FEWER_PEOPLE)
        return found.to_pandas().set_index("row")

    def histories(self, parts: range) -> Iterator[pa.RecordBatch]:
        copies = self._copies.filter(f"part >= {parts.start} AND part < {parts.stop}")
        events = self._copied(self._events, copies).select("*, copy AS person_id")
        return history_batches(self._data.db, events, copies.select("* REPLACE (copy AS person_id)"))

    def _copied(self, events: Relation, copies: Relation) -> Relation:
        return self._data.sql(
            """SELECT copy, events.* EXCLUDE (person_id)
            FROM {copies} JOIN {events} USING (person_id) ANTI JOIN {codes} USING (part, vocabulary_id, code)""",
            copies=copies,
            events=events,
            codes=self._codes,
        )


def _everyone(data: StudyData, targets: Sequence[str], index_date: date, settings: EvaluateSettings) -> ToScore:
    people = data.db.keep(with_history(data, everyone_on(data, index_date)).filter("n_codes IS NOT NULL"))
    return ToScore(people, ruled_out(data, people, dict.fromkeys(targets, ()), index_date, settings))


def _undiagnosed(data: StudyData, targets: Sequence[str], index_date: date, settings: EvaluateSettings) -> ToScore:
    """A record with no code of the family is its own hidden form, and these are the people who may be undiagnosed."""
    people = _everyone(data, targets, index_date, settings).people
    relatives = data.sql(
        """SELECT target.phecode, list(relative.phecode) FROM {phecode} target JOIN {phecode} relative USING (family)
        WHERE target.phecode IN {targets} GROUP BY ALL""",
        targets=targets,
    )
    return ToScore(people, ruled_out(data, people, dict(relatives.fetchall()), index_date, settings))


_HIDDEN = Task(
    name="phenotyping-hidden",
    title="Phenotyping, defining codes hidden",
    heading="Who has a disease, with its codes hidden",
    question="Does a person have the phecode, when every code of its family has been removed from everyone's record?",
    studies=prepare_phenotyping,
    to_score=_undiagnosed,
)
PHENOTYPING = Task(
    name="phenotyping",
    title="Phenotyping, defining codes visible",
    heading="Who has a disease",
    question="Does a person have the phecode? The codes that define it are in the input, so this shows how much of "
    "them a representation keeps, and code counts are close to perfect by construction.",
    studies=prepare_phenotyping,
    to_score=_everyone,
    hidden_form=_HIDDEN,
)
