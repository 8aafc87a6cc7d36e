"""The cases of several diseases: encoded once, kept in DuckDB, and brought into memory a disease at a time."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.tasks.outcome import Death, Outcome, follow
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.subtypes.case_vectors import case_vectors, unpacked
from phevec.analytics.subtypes.cases import YEAR, Cases, Disease, FollowUp, Holdings
from phevec.analytics.subtypes.external_cases import dates_note, stored_case_vectors, with_a_vector
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.selection import Selection
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.strata import Strata
from phevec.errors import SettingsError
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model
from phevec.modeling.serving.external import stored_vectors
from phevec.progress import tracked
from phevec.warehouse.database import Relation, collect, constant
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.known import withheld_events
from phevec.warehouse.recording import followed_until
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, PERSON_PHECODE, VISIT, outside

log = logging.getLogger(__name__)

_ASSIGNED_PER_BATCH = 20_000
_MAX_PHECODE_ROWS = 50_000_000
_REMEDY = "Lower the setting subtypes.max_cases."

# The landmark is the last day that a case's vector may see. Only a cohort's member can be without an event by then.
_LANDMARKS = """SELECT onsets.*, make_date(year(onset_date) + years, 12, 31) AS landmark,
  xxhash64({seed}::INTEGER, phecode, person_id) AS draw
FROM {onsets} JOIN {asked} USING (phecode)"""
_CASES = """SELECT cases.* EXCLUDE (draw),
  row_number() OVER (PARTITION BY phecode ORDER BY draw, person_id) <= {max_cases} AS is_sampled
FROM {cases} JOIN (SELECT person_id, min(event_date) AS first_event FROM {events} GROUP BY person_id) USING (person_id)
WHERE first_event <= landmark"""
# One disease's cases with their traits. `observed_until` ends the observation period that holds the landmark, and
# `discharge` the hospital stay that holds the onset.
_OBSERVED = """SELECT cases.*, birth_date, death_date, sex, race, ethnicity, site, observed_until, last_observed,
  discharge, person_id IN (SELECT person_id FROM {withheld}) AS sees_ahead, split = 'train' AS is_training
FROM {cases} JOIN {people} USING (person_id) LEFT JOIN (
  SELECT person_id, max(end_date) FILTER (landmark BETWEEN start_date AND end_date) AS observed_until,
    max(end_date) AS last_observed
  FROM {cases} JOIN {periods} USING (person_id) GROUP BY person_id
) USING (person_id) LEFT JOIN (
  SELECT person_id, max(end_date) AS discharge FROM {cases} JOIN {visits} USING (person_id)
  WHERE kind IN ('inpatient', 'emergency-inpatient') AND onset_date BETWEEN start_date AND end_date GROUP BY person_id
) USING (person_id)
ORDER BY person_id"""
_HELD = "SELECT person_id, phecode, first_date FROM {held} SEMI JOIN {ids} USING (person_id)"
# A diagnosis counts as one family, so that neither its parents nor a second phecode pass for other evidence.
_CODES = """SELECT DISTINCT person_id, hash(coalesce(family, vocabulary_id || ':' || code)) AS item
FROM {events} JOIN {cases} USING (person_id) LEFT JOIN {families} USING (vocabulary_id, code)
WHERE event_date <= landmark"""
_FAMILIES = """SELECT vocabulary_id, code, min(family) AS family
FROM {phecode_map} JOIN {phecode} USING (phecode) GROUP BY vocabulary_id, code"""
_MARKED = """SELECT person_id, held.phecode FROM {held} held JOIN {cases} USING (person_id)
WHERE held.phecode IN {phecodes} AND first_date <= landmark"""


class EncodedCases:
    """Iterating gives each disease of the selection with its cases, or with a seeded sample of `max_cases`."""

    def __init__(
        self,
        selection: Selection,
        model: Model,
        landmark_years: Mapping[str, int],
        settings: SubtypeSettings,
        outcomes: Mapping[str, Sequence[str]] | None = None,
        as_of: date | None = None,
    ) -> None:
        """`landmark_years`, and the `outcomes` that the cases are followed for, are by disease."""
        self._selection, self._model, self._settings = selection, model, settings
        self._outcomes, self._data = outcomes or {}, StudyData(selection.db, as_of)
        db, people = selection.db, selection.read(PERSON)
        events = selection.read(CODE_EVENT).filter(outside(model.vocabulary.ignored))
        define_xxhash64(db)
        asked = pa.table({"phecode": list(landmark_years), "years": list(landmark_years.values())})
        cases, stored = (
            db.sql(_LANDMARKS, onsets=selection.onsets, asked=asked, seed=settings.seed),
            stored_vectors(model),
        )
        cases = with_a_vector(db, stored, cases) if stored else cases
        cases = db.sql(_CASES, cases=cases, events=events, max_cases=settings.max_cases)
        if stored:
            rows = db.keep_all(stored_case_vectors(db, stored, cases, events, settings.follow_up_years))
        else:
            rows = db.keep_all(case_vectors(db, model, cases, events, people, settings.follow_up_years))
        # In this order, a query for one disease skips the row groups of the others.
        self._rows = db.keep(rows.order("phecode")) if len(landmark_years) > 1 else rows
        self.n_encoded = dict.fromkeys(landmark_years, 0) | dict(rows.aggregate("phecode, count(*)").fetchall())
        """By disease. It is fewer than its cases where a cohort's member has no event by the landmark."""

    def __iter__(self) -> Iterator[tuple[Disease, Cases]]:
        db, read, settings = self._selection.db, self._selection.read, self._settings
        people, periods, person_phecode = map(read, (PERSON, OBSERVATION_PERIOD, PERSON_PHECODE))
        ends = followed_until(people, "death_date"), followed_until(person_phecode, "first_date")
        events, visits, families = read(CODE_EVENT), read(VISIT), db.keep(db.sql(_FAMILIES))
        for phecode, disease in tracked(self._selection.diseases.items(), "Finding subtypes", "diseases"):
            log.info("Analysing %s, %s", phecode, disease.name)
            sampled = self._of(phecode).filter("is_sampled")
            landmarks = sampled.select("person_id, landmark AS index_date")
            withheld = withheld_events(db, landmarks, self._data.as_of, visit=visits, code_event=events)
            observed = db.sql(
                _OBSERVED, cases=sampled, people=people, periods=periods, visits=visits, withheld=withheld
            )
            rows = collect(observed, limit=settings.max_cases, what="cases of one disease", remedy=_REMEDY)
            own = db.sql(_HELD, held=person_phecode, ids=rows.select(["person_id"]))
            held = collect(own, limit=_MAX_PHECODE_ROWS, what="phecodes of one disease's cases", remedy=_REMEDY)
            vectors, later = (unpacked(self._model, rows[name]) for name in ("vector", "later_vector"))
            cases = Cases.from_arrow(rows, held, (vectors, later), ends, settings.death_grace_days)
            followed = [self._followed(cases, rows, Outcome.parse(text)) for text in self._outcomes.get(phecode, ())]
            own = db.sql(_CODES, events=events, cases=sampled, families=families)
            codes = collect(own, limit=_MAX_PHECODE_ROWS, what="codes of one disease's cases", remedy=_REMEDY)
            trained_on = rows["is_training"].to_numpy() if self._model.encoder.learns_outcomes else None
            matrix = _holdings(rows, codes, "item").matrix
            yield disease, replace(cases, codes=matrix, outcomes=followed, trained_on=trained_on)

    def dates_note(self, phecode: str, landmark_years: int, cells: Disclosure) -> str | None:
        """How old imported vectors were at the landmark. None for a model that encodes."""
        stored = stored_vectors(self._model)
        return dates_note(stored, self._of(phecode).filter("is_sampled"), landmark_years, cells) if stored else None

    def assigned(self, mixtures: Mapping[str, Mixture]) -> Iterator[pa.Table]:
        """Stream every case's subtype, whether or not it was in the sample that its mixture was fitted on."""
        for phecode, mixture in mixtures.items():
            for cases, vectors in self._batches(phecode):
                found = mixture.probabilities(vectors, self._marked(cases, mixture) if mixture.markers else None)
                yield (
                    cases.append_column("subtype", pa.array(found.argmax(axis=1) + 1, pa.int32()))
                    .append_column("probability", pa.array(found.max(axis=1)))
                    .append_column("probabilities", pa.array(list(found), pa.list_(pa.float64())))
                )

    def stratified(self, rules: Mapping[str, Strata]) -> Iterator[pa.Table]:
        """Stream every case's stratum on each axis."""
        for phecode, strata in rules.items():
            for cases, vectors in self._batches(phecode):
                scores = strata.projection.scores(vectors)
                for axis, (score, stratum) in enumerate(zip(scores.T, strata.assign(scores).T, strict=True), start=1):
                    yield (
                        cases.append_column("axis", pa.array(np.full(len(cases), axis)))
                        .append_column("stratum", pa.array(stratum))
                        .append_column("score", pa.array(score))
                    )

    def _batches(self, phecode: str) -> Iterator[tuple[pa.Table, Vectors]]:
        """At least one, which may be empty."""
        own = self._of(phecode).select("phecode, person_id, onset_date, landmark, vector")
        reader = self._selection.db.batches(own, _ASSIGNED_PER_BATCH)
        for cases in reader if self.n_encoded[phecode] else [reader.schema.empty_table()]:
            yield pa.table(cases.drop_columns("vector")), unpacked(self._model, cases["vector"])

    def _marked(self, cases: pa.Table, mixture: Mixture) -> Holdings:
        phecodes = [phecode for marker in mixture.markers for phecode in marker]
        own = self._selection.db.sql(_MARKED, held=self._selection.read(PERSON_PHECODE), cases=cases, phecodes=phecodes)
        return _holdings(cases, own.to_arrow_table(), "phecode")

    def _followed(self, cases: Cases, rows: pa.Table, outcome: Outcome) -> FollowUp:
        if isinstance(outcome, Death):
            return cases.deaths
        nobody = np.zeros(len(cases), bool)
        try:
            name = outcome.name(self._data)
        except SettingsError as gone:
            # Only in a renewal, as of a cohort that has lost its members: what a user asks for is checked first.
            return FollowUp(outcome.id, outcome.id, nobody, nobody, nobody, str(gone))
        if outcome.recording(self._data) is None:
            return FollowUp(outcome.id, name, nobody, nobody, nobody, f"The warehouse has no {outcome.records}.")
        index_dates = pa.table({"person_id": rows["person_id"], "index_date": rows["landmark"]}).to_pandas()
        found = follow(self._data, index_dates, outcome)
        years = np.where(rows["sees_ahead"].to_numpy(), 0, found.days / YEAR)
        return FollowUp(outcome.id, name, years, found.status, nobody if outcome.recurs else found.had_it)

    def _of(self, phecode: str) -> Relation:
        return self._rows.filter(f"phecode = {constant(phecode)}")


def _holdings(cases: pa.Table, rows: pa.Table, name: str) -> Holdings:
    case = pc.index_in(rows["person_id"], cases["person_id"])
    return Holdings.of(case.to_numpy(), rows[name].to_numpy(), len(cases))
