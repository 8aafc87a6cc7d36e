"""The cases of several diseases: encoded once, kept in DuckDB, and brought into memory a disease at a time."""

import logging
from collections.abc import Iterator, Mapping

import pyarrow as pa

from phevec.analytics.subtypes.case_vectors import case_vectors, unpacked
from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.selection import Selection
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.modeling.model import Model
from phevec.warehouse.database import Relation, collect, constant
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.recording import followed_until
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, PERSON_PHECODE

log = logging.getLogger(__name__)

_ASSIGNED_PER_BATCH = 20_000
_MAX_PHECODE_ROWS = 50_000_000

# The landmark is the last day that a case's vector may see. Only a cohort's member can be without an event by then.
_CASES = """WITH cases AS (
  SELECT onsets.*, make_date(year(onset_date) + years, 12, 31) AS landmark,
    xxhash64({seed}::INTEGER, phecode, person_id) AS draw
  FROM {onsets} JOIN {asked} USING (phecode)
)
SELECT cases.* EXCLUDE (draw),
  row_number() OVER (PARTITION BY phecode ORDER BY draw, person_id) <= {max_cases} AS is_sampled
FROM cases JOIN (SELECT person_id, min(event_date) AS first_event FROM {events} GROUP BY person_id) USING (person_id)
WHERE first_event <= landmark"""
# One disease's cases with their traits. `observed_until` ends the observation period that holds the landmark.
_OBSERVED = """SELECT cases.*, birth_date, death_date, sex, race, ethnicity, site, observed_until, last_observed
FROM {cases} JOIN {people} USING (person_id) LEFT JOIN (
  SELECT person_id, max(end_date) FILTER (landmark BETWEEN start_date AND end_date) AS observed_until,
    max(end_date) AS last_observed
  FROM {cases} JOIN {periods} USING (person_id) GROUP BY person_id
) USING (person_id)
ORDER BY person_id"""
_HELD = "SELECT person_id, phecode, first_date FROM {held} SEMI JOIN {ids} USING (person_id)"


class EncodedCases:
    """Iterating gives each disease of the selection with its cases, or with a seeded sample of `max_cases`."""

    def __init__(
        self, selection: Selection, model: Model, landmark_years: Mapping[str, int], settings: SubtypeSettings
    ) -> None:
        self._selection, self._model, self._settings = selection, model, settings
        db, events, people = selection.db, selection.read(CODE_EVENT), selection.read(PERSON)
        define_xxhash64(db)
        asked = pa.table({"phecode": list(landmark_years), "years": list(landmark_years.values())})
        sampling = settings.model_dump(include={"seed", "max_cases"})
        cases = db.sql(_CASES, onsets=selection.onsets, asked=asked, events=events, **sampling)
        rows = db.keep_all(case_vectors(db, model, cases, events, people, settings.follow_up_years))
        # In this order, a query for one disease skips the row groups of the others.
        self._rows = db.keep(rows.order("phecode")) if len(landmark_years) > 1 else rows
        self.n_encoded = dict.fromkeys(landmark_years, 0) | dict(rows.aggregate("phecode, count(*)").fetchall())
        """By disease. It is fewer than its cases where a cohort's member has no event by the landmark."""

    def __iter__(self) -> Iterator[tuple[Disease, Cases]]:
        db, read, settings = self._selection.db, self._selection.read, self._settings
        people, periods, person_phecode = map(read, (PERSON, OBSERVATION_PERIOD, PERSON_PHECODE))
        ends = followed_until(people, "death_date"), followed_until(person_phecode, "first_date")
        remedy = "Lower the setting subtypes.max_cases."
        for phecode, disease in self._selection.diseases.items():
            log.info("Analysing %s, %s", phecode, disease.name)
            observed = db.sql(_OBSERVED, cases=self._of(phecode).filter("is_sampled"), people=people, periods=periods)
            rows = collect(observed, limit=settings.max_cases, what="cases of one disease", remedy=remedy)
            own = db.sql(_HELD, held=person_phecode, ids=rows.select(["person_id"]))
            held = collect(own, limit=_MAX_PHECODE_ROWS, what="phecodes of one disease's cases", remedy=remedy)
            vectors, later = (unpacked(self._model, rows[name]) for name in ("vector", "later_vector"))
            yield disease, Cases.from_arrow(rows, held, (vectors, later), ends, settings.death_grace_days)

    def assigned(self, mixtures: Mapping[str, Mixture]) -> Iterator[pa.Table]:
        """Stream every case's subtype, whether or not it was in the sample that its mixture was fitted on."""
        for phecode, mixture in mixtures.items():
            own = self._of(phecode).select("phecode, person_id, onset_date, landmark, vector")
            reader = self._selection.db.batches(own, _ASSIGNED_PER_BATCH)
            for cases in reader if self.n_encoded[phecode] else [reader.schema.empty_table()]:
                found = mixture.probabilities(unpacked(self._model, cases["vector"]))
                yield (
                    pa.table(cases.drop_columns("vector"))
                    .append_column("subtype", pa.array(found.argmax(axis=1) + 1, pa.int32()))
                    .append_column("probability", pa.array(found.max(axis=1)))
                    .append_column("probabilities", pa.array(list(found), pa.list_(pa.float64())))
                )

    def _of(self, phecode: str) -> Relation:
        return self._rows.filter(f"phecode = {constant(phecode)}")
