"""Everything that a build takes from a CDM. `phevec check` runs the same steps on a sample."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame

from phevec.etl.build import measurements, row_outcomes
from phevec.etl.build.chunks import Chunks, Materializer
from phevec.etl.build.derived_tables import DerivedTables
from phevec.etl.build.events import SOURCE_TABLES, CodedRows, coded_rows
from phevec.etl.build.judging.events import RESULTS
from phevec.etl.build.judging.passes import DAYS, DOUBTED, Judge
from phevec.etl.build.measurements import RangeSource
from phevec.etl.build.people import person_rows
from phevec.etl.build.placeholders import STARTS, Placeholders
from phevec.etl.build.source_rows import source_rows
from phevec.etl.build.splits import with_listed_splits
from phevec.etl.build.tolerances import Audit
from phevec.etl.phecodes.mapping import all_links
from phevec.etl.phecodes.maps import PhecodeMap
from phevec.etl.settings import CdmSettings
from phevec.etl.sources import tables
from phevec.etl.sources.reader import Cdm
from phevec.progress import progress
from phevec.spark_conf import unless_serverless
from phevec.split import SplitSettings
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.tables import build

ABOUT_PEOPLE = (
    build.PERSON,
    build.OBSERVATION_PERIOD,
    build.VISIT,
    build.CODE_EVENT,
    build.PERSON_PHECODE,
    build.PERSON_YEAR_SEQUENCE,
)


@dataclass(frozen=True)
class Extract:
    coded: CodedRows
    derived: DerivedTables
    """With the files of the tables `ABOUT_PEOPLE`."""
    links: pa.Table
    """The rows of phecode_map."""
    ranges: pa.Table | None
    """The rows of measurement_range, if measurements are read."""
    audit: Audit
    n_doubted: int
    """People whose care goes on after a death, which is set aside."""
    source_notes: tuple[str, ...]


def in_memory(rows: DataFrame) -> DataFrame:
    with unless_serverless():
        return rows.localCheckpoint()
    return rows


def extract(
    cdm: Cdm,
    settings: CdmSettings,
    phecodes: PhecodeMap,
    *,
    as_of: date | None,
    forgotten: Forgotten,
    split: SplitSettings,
    range_source: RangeSource,
    keep: Materializer = in_memory,
    keep_result: Materializer = in_memory,
) -> Extract:
    """What went through `keep` is no longer needed afterwards."""
    people = with_listed_splits(person_rows(forgotten.mark(cdm.read(tables.PERSON)), split), cdm)
    frames = {tables.PERSON.name: people.withColumn("is_training", range_source.is_training)}
    frames |= source_rows(cdm, settings)
    with progress("Reading the CDM"):
        chunks = Chunks.of(frames, keep, empty=frames.keys() - cdm.frames.keys())
    with progress("Finding the dates and codes in use"):
        sources = {name: source for source, name in enumerate(SOURCE_TABLES) if name in frames}
        judge = _knowing_days(chunks, Judge(as_of, sources))
        if settings.reads_measurements and cdm.has(tables.MEASUREMENT):
            results = chunks.counted(judge.count_results, RESULTS)
            judge = replace(judge, ranges=measurements.ranges(results, range_source.earlier))
        coded = coded_rows(cdm, chunks, judge, settings, keep)
        links = all_links(phecodes, cdm, coded.codes, coded.concepts)
    with progress("Deriving the tables"):
        derived = DerivedTables.of(chunks, coded.judge.rows, coded.numbers, links, ABOUT_PEOPLE, keep_result)
    counts = coded.counts + derived.outcomes
    n_doubted = counts.pop((DOUBTED, DOUBTED), 0)
    audit = _audit(counts, derived.tally("source"))
    audit = {**audit, row_outcomes.OTHER_MEDS_ROWS: cdm.extras.other_rows} if cdm.extras.other_rows else audit
    return Extract(coded, derived, links, judge.ranges, audit, n_doubted, cdm.extras.notes)


def _knowing_days(chunks: Chunks, judge: Judge) -> Judge:
    # One row for each table and day of the calendar, however many people there are.
    found = chunks.counted(judge.count_days, DAYS).toArrow().to_pydict()
    days: dict[str, dict[date, int]] = defaultdict(dict)
    for name, day, _, n_rows in zip(*found.values(), strict=True):
        if day:
            days[name][day] = n_rows
    placeholders = Placeholders.of(days)
    is_outlived = row_outcomes.AFTER_DEATH in found["outcome"]
    doubts_deaths = is_outlived or any(day in placeholders for day in days[tables.DEATH.name])
    return replace(judge, placeholders=placeholders, doubts_deaths=doubts_deaths, has_periods=STARTS in found["name"])


def _audit(counts: Counter[tuple[str, str]], distinct: dict[int, int]) -> Audit:
    for source, table in enumerate(SOURCE_TABLES):
        counts[table, row_outcomes.KEPT] = distinct.get(source, 0)
        counts[table, row_outcomes.DUPLICATE] -= distinct.get(source, 0)
    audit: dict[str, dict[str, int]] = {table.name: {} for table in tables.TABLES}
    for (table, outcome), n_rows in sorted(
        counts.items(), key=lambda row: (row[0][1] != row_outcomes.KEPT, -row[1], row[0])
    ):
        if n_rows:
            audit[table][outcome] = n_rows
    return {table: counts for table, counts in audit.items() if counts}
