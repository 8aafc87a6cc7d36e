"""A warehouse's people and events as the sorted rows of MEDS, streamed into shards."""

from collections.abc import Callable
from datetime import date
from pathlib import Path

import meds
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from phevec.code_spelling import DRUGS, LABS
from phevec.etl.codes.forms import PROCEDURE_VOCABULARIES
from phevec.etl.meds import spelling
from phevec.histories import TRAITS, UNKNOWN_TRAIT
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.known import dated_when_known, stay_is_over

ROWS_PER_SHARD = 2_000_000
END_OF_DAY = "+ TIME '23:59:59'"
"""SQL to follow a date. The warehouse has no hours, and no earlier time is sure not to see ahead."""
SCHEMA = pa.schema(
    [
        *meds.DataSchema.schema(),
        *(pa.field(name, pa.string()) for name in ("table", "visit_id", "phevec_level")),
        pa.field("on_admission", pa.bool_()),
        pa.field("phevec_date", pa.date32()),
    ]
)

_TEXT = pa.string()
_EVENT_CODES = pa.schema(dict.fromkeys(("vocabulary_id", "own_code", "unit", "code", "table", "level"), _TEXT))
_TRAIT_CODES = pa.schema(dict.fromkeys(("trait", "value", "code"), _TEXT))


class MedsRows:
    """Of `people`, who have the columns of `person`."""

    def __init__(self, db: Database, people: Relation, as_of: date | None) -> None:
        self._db, self._people, self._as_of = db, people, as_of
        self._metadata: dict[str, tuple[str | None, list[str] | None]] = {}
        self._event_codes, self._trait_codes = self._spell_events(), self._spell_traits()

    def of_split(self, split: str) -> Relation:
        """In MEDS's order: by subject and time, and static rows first."""
        db = self._db
        people = db.keep(db.sql("FROM {people} WHERE split = {split}", people=self._people, split=split))
        events = db.sql("FROM {code_event} SEMI JOIN {people} USING (person_id)", people=people)
        return db.sql(
            f"""WITH
              visits AS (
                SELECT *, concat_ws('/', person_id, start_date, kind) AS visit_id
                FROM {{visit}} SEMI JOIN {{people}} USING (person_id)
              ),
              periods AS (
                SELECT *, concat_ws('/', person_id, start_date) AS visit_id
                FROM {{observation_period}} SEMI JOIN {{people}} USING (person_id) WHERE NOT derived
              )
            SELECT person_id AS subject_id, {", ".join(f'"{name}"' for name in SCHEMA.names[1:])} FROM (
              SELECT person_id, known_date {END_OF_DAY} AS time, spelled.code, value::FLOAT AS numeric_value,
                regexp_replace(nullif(level, ''), '^([0-9]+)$', 'OMOP_CONCEPT_ID/\\1') AS text_value, "table",
                level AS phevec_level, nullif(on_admission, false) AS on_admission,
                nullif(event_date, known_date) AS phevec_date
              FROM {{events}} JOIN {{spelled}} ON spelled.vocabulary_id = events.vocabulary_id
                AND own_code = events.code AND spelled.unit = coalesce(events.unit, '')
              UNION ALL BY NAME SELECT person_id, code FROM {{traits}} JOIN {{trait_codes}} USING (trait, value)
              UNION ALL BY NAME SELECT person_id, birth_date::TIMESTAMP AS time, {{birth}} AS code FROM {{people}}
              UNION ALL BY NAME SELECT person_id, death_date {END_OF_DAY} AS time, {{death}} AS code
                FROM {{people}} WHERE death_date IS NOT NULL
              UNION ALL BY NAME SELECT person_id, start_date {END_OF_DAY} AS time, code, visit_id
                FROM visits JOIN {{kinds}} USING (kind)
              UNION ALL BY NAME SELECT person_id, last_day {END_OF_DAY} AS time, {{visit_end}} AS code, visit_id
                FROM (SELECT *, coalesce({stay_is_over(self._as_of)}, end_date) AS last_day FROM visits)
                WHERE last_day > start_date
              UNION ALL BY NAME SELECT person_id, start_date::TIMESTAMP AS time, {{start}} AS code, visit_id
                FROM periods
              UNION ALL BY NAME SELECT person_id, end_date {END_OF_DAY} AS time, {{end}} AS code, visit_id FROM periods
            )
            ORDER BY subject_id, time NULLS FIRST, code, phevec_date, phevec_level, visit_id""",
            people=people,
            events=dated_when_known(db, self._as_of, code_event=events),
            spelled=self._event_codes,
            traits=self._traits(people),
            trait_codes=self._trait_codes,
            kinds=pa.table({"kind": list(spelling.VISIT_CODES), "code": list(spelling.VISIT_CODES.values())}),
            birth=meds.birth_code,
            death=meds.death_code,
            visit_end=spelling.VISIT_END,
            start=spelling.PERIOD_START,
            end=spelling.PERIOD_END,
        )

    def code_metadata(self, used: set[str]) -> pa.Table:
        """A code's parents are its phecodes."""
        rows = [(code, *self._metadata.get(code, (None, None))) for code in sorted(used)]
        schema = meds.CodeMetadataSchema.schema()
        return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)

    def _spell_events(self) -> Relation:
        found = self._db.sql(
            """SELECT used.vocabulary_id, used.code, unit, own.is_diagnosis, coalesce(test.name, own.name), phecodes
            FROM (SELECT DISTINCT vocabulary_id, code, coalesce(unit, '') AS unit FROM {code_event}) AS used
            LEFT JOIN {code_name} AS own USING (vocabulary_id, code)
            LEFT JOIN (
              SELECT vocabulary_id, code, list('Phecode/' || phecode ORDER BY phecode) AS phecodes
              FROM {phecode_map} WHERE direct GROUP BY ALL
            ) USING (vocabulary_id, code)
            LEFT JOIN (SELECT code AS test_code, name FROM {code_name} WHERE vocabulary_id = {labs}) AS test
              ON used.vocabulary_id = {labs} AND test_code = split_part(used.code, '.', 1)""",
            labs=LABS,
        )
        rows, tables = [], {LABS: spelling.MEASUREMENT, DRUGS: spelling.DRUG}
        for vocabulary, own, unit, is_diagnosis, name, phecodes in found.fetchall():
            code = spelling.event_code(vocabulary, own, unit)
            # A build of format 1 has no code_name.
            is_diagnosis = vocabulary not in PROCEDURE_VOCABULARIES if is_diagnosis is None else is_diagnosis
            table = tables.get(vocabulary, spelling.CONDITION if is_diagnosis else spelling.PROCEDURE)
            rows.append((vocabulary, own, unit, code, table, own.partition(".")[2] if vocabulary == LABS else None))
            self._metadata[code] = name, phecodes
        return self._kept(rows, _EVENT_CODES)

    def _spell_traits(self) -> Relation:
        found = self._traits(self._people).select("trait", "value").distinct().fetchall()
        return self._kept([(*one, spelling.trait_code(*one)) for one in found], _TRAIT_CODES)

    def _traits(self, people: Relation) -> Relation:
        columns = ", ".join((*TRAITS, "site"))
        return self._db.sql(
            f"""FROM (SELECT person_id, {columns} FROM {{people}}) UNPIVOT (value FOR trait IN ({columns}))
            WHERE value <> {{unknown}}""",
            people=people,
            unknown=UNKNOWN_TRAIT,
        )

    def _kept(self, rows: list[tuple], schema: pa.Schema) -> Relation:
        return self._db.keep(pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema))


def write_shards(batches: pa.RecordBatchReader, folder: Path, written: Callable[[pa.Table], None]) -> None:
    """A shard ends with the subject in whose rows it becomes full. `written` is told of each part."""
    writer, n_shards, n_rows, last = None, 0, 0, 0
    try:
        for batch in filter(len, batches):
            rows = pa.table(batch).cast(SCHEMA)
            meds.DataSchema.validate(rows)
            written(rows)
            while len(rows):
                if writer is None:
                    folder.mkdir(parents=True, exist_ok=True)
                    writer = pq.ParquetWriter(folder / f"{n_shards}.parquet", SCHEMA, compression="zstd")
                    n_shards, n_rows = n_shards + 1, 0
                subjects, room = rows["subject_id"].to_numpy(), ROWS_PER_SHARD - n_rows
                last = subjects[min(room, len(rows)) - 1] if room > 0 else last
                fitting = int(np.searchsorted(subjects, last, side="right"))
                if fitting:
                    writer.write_table(rows[:fitting])
                rows, n_rows = rows[fitting:], n_rows + fitting
                if len(rows):
                    writer.close()
                    writer = None
    finally:
        if writer:
            writer.close()
