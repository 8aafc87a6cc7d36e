"""Write what a training snapshot holds.

People are in the order of their id's hash, which makes each row group a random sample, and the same one on every run.
"""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq

from phevec.histories import PEOPLE_PER_GROUP, TRAITS
from phevec.modeling.method import Split
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.history_batches import history_batches
from phevec.warehouse.location import Location
from phevec.warehouse.publish import Publication
from phevec.warehouse.recording import diagnoses, followed_until
from phevec.warehouse.tables.build import CATEGORY_MAP, CODE_EVENT, OBSERVATION_PERIOD, PERSON, PHECODE_MAP

_PEOPLE_PER_FILE = 100_000
MAX_PEOPLE_IN_PROCESS = _PEOPLE_PER_FILE - 1
"""These fit one file, whose row groups are the same on either engine."""


def stage_histories(
    job: Publication, people: Relation | None, condition: str, folder: Location, may_use_spark: bool
) -> None:
    """One folder for each split, with the events that meet `condition`."""
    db = job.db
    chosen = db.read(PERSON) if people is None else people
    diagnosed = db.sql("FROM {events} SEMI JOIN {chosen} USING (person_id)", events=diagnoses(db), chosen=chosen)
    ends = {
        "diagnoses_end": followed_until(diagnosed, "event_date"),
        "deaths_end": followed_until(chosen, "death_date"),
    }
    if (count := len(chosen)) > MAX_PEOPLE_IN_PROCESS and may_use_spark:
        _write_on_spark(job, people, condition, ends, count // _PEOPLE_PER_FILE + 1, folder)
        return
    for split in get_args(Split):
        batches = _in_hash_order(db, db.read(CODE_EVENT).filter(condition), chosen.filter(f"split = '{split}'"), ends)
        _write_row_groups(batches, folder / f"split={split}")


def code_groups(db: Database) -> dict[str, dict[str, list[str]]]:
    """For each kind of vocabulary, the phecodes or categories of each code."""

    def groups(mapping: Relation, column: str) -> dict[str, list[str]]:
        tokens = f"list_sort(list(DISTINCT '{column.upper()}:' || {column}))"
        return dict(sorted(mapping.aggregate(f"concat_ws(':', vocabulary_id, code), {tokens}").fetchall()))

    return {
        "phecodes": groups(db.read(PHECODE_MAP).filter("direct"), "phecode"),
        "lineage": groups(db.read(PHECODE_MAP), "phecode"),
        "categories": groups(db.read(CATEGORY_MAP), "category"),
    }


def _write_on_spark(
    job: Publication,
    people: Relation | None,
    condition: str,
    ends: Mapping[str, date | None],
    files: int,
    folder: Location,
) -> None:
    from pyspark.sql import functions as F

    from phevec.history_rows import history_rows

    chosen = job.read(PERSON) if people is None else job.scratch(people)
    periods = F.sort_array(F.collect_list(F.struct("start_date", "end_date"))).alias("periods")
    (
        history_rows(job.read(CODE_EVENT).where(condition), chosen)
        .join(chosen.select("person_id", "death_date"), "person_id")
        .join(job.read(OBSERVATION_PERIOD).groupBy("person_id").agg(periods), "person_id", "left")
        .withColumns({name: F.lit(day).cast("date") for name, day in ends.items()})
        .repartition(files, "person_id")
        .sortWithinPartitions("split", F.xxhash64("person_id"), "person_id")
        .write.option("parquet.block.row.count.limit", PEOPLE_PER_GROUP)
        .partitionBy("split")
        .parquet(folder.url)
    )


def _in_hash_order(
    db: Database, events: Relation, people: Relation, ends: Mapping[str, date | None]
) -> Iterator[pa.RecordBatch]:
    """`history_batches` goes by person_id, so each person's rank stands in for it meanwhile."""
    define_xxhash64(db)
    ranked = db.sql(
        f"""SELECT row_number() OVER (ORDER BY hash, person_id) AS person_id, person_id AS own_id,
          birth_date, {", ".join(TRAITS)}, death_date, periods,
          {{diagnoses_end}}::DATE AS diagnoses_end, {{deaths_end}}::DATE AS deaths_end
        FROM (SELECT *, xxhash64(person_id) AS hash FROM {{people}}) LEFT JOIN (
          SELECT person_id, list_sort(list(struct_pack(start_date, end_date))) AS periods
          FROM {{observation_period}} GROUP BY person_id
        ) USING (person_id)""",
        people=people,
        **ends,
    )
    ranked = db.keep(ranked)
    events = db.sql(
        """SELECT ranked.person_id, event_date, vocabulary_id, code, value, unit
        FROM {events} JOIN {ranked} ON events.person_id = own_id""",
        events=events,
        ranked=ranked,
    )
    for batch in history_batches(db, events, ranked):
        yield batch.drop_columns(["person_id"]).rename_columns({"own_id": "person_id"})


def _write_row_groups(batches: Iterator[pa.RecordBatch], folder: Location) -> None:
    if (first := next(batches, None)) is None:
        return
    if folder.is_local:
        folder.filesystem.create_dir(folder.path)
    with pq.ParquetWriter((folder / "part-0.parquet").path, first.schema, filesystem=folder.filesystem) as writer:
        held = pa.table(first)
        for batch in batches:
            if whole := len(held) - len(held) % PEOPLE_PER_GROUP:
                writer.write_table(held[:whole], PEOPLE_PER_GROUP)
            held = pa.concat_tables([held[whole:], pa.table(batch)])
        writer.write_table(held, PEOPLE_PER_GROUP)
