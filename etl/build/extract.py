"""Everything that a build takes from a CDM. `phevec check` runs the same steps on a sample."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.build import row_outcomes
from phevec.etl.build.deaths import credible_deaths, credible_own_deaths, last_alive, restored
from phevec.etl.build.derived_tables import DerivedTables, Materializer
from phevec.etl.build.events import SOURCE_TABLES, CodedRows, coded_rows, dated_rows
from phevec.etl.build.measurements import RangeSource
from phevec.etl.build.people import judge_deaths, judge_deprivation, judge_people, person_table
from phevec.etl.build.placeholders import ENDS, STARTS, Placeholders, count_days
from phevec.etl.build.spans import judge_periods, judge_visits, longest_visits, periods_from_events
from phevec.etl.build.tolerances import Audit
from phevec.etl.phecodes.mapping import all_links
from phevec.etl.phecodes.maps import PhecodeMap
from phevec.etl.settings import CdmSettings
from phevec.etl.sources import tables
from phevec.etl.sources.reader import Cdm
from phevec.warehouse.forgotten import Forgotten


@dataclass(frozen=True)
class Extract:
    people: DataFrame
    coded: CodedRows
    derived: DerivedTables
    links: pa.Table
    """The rows of phecode_map."""
    visits: DataFrame
    periods: DataFrame
    audit: Audit
    n_doubted: int
    """People whose care goes on after a death, which is set aside."""


def extract(
    cdm: Cdm,
    settings: CdmSettings,
    phecodes: PhecodeMap,
    keep: Materializer,
    *,
    as_of: date | None,
    forgotten: Forgotten,
    range_source: RangeSource,
    is_small: bool = False,
) -> Extract:
    """`is_small`: events and visits stay in Spark's memory, which is faster than the files that `keep` may write."""
    keep_events = in_memory if is_small else keep

    def kept(table: tables.CdmTable, rows: DataFrame, keep: Materializer = keep) -> DataFrame:
        return keep(rows) if cdm.has(table) else rows

    persons = keep(judge_people(forgotten.mark(cdm.read(tables.PERSON)), as_of))
    listed = persons.where("outcome <=> absence")
    deaths = kept(tables.DEATH, judge_deaths(cdm.read(tables.DEATH), listed, as_of))
    deprivation = kept(tables.DEPRIVATION, judge_deprivation(cdm.read(tables.DEPRIVATION), listed))
    known = keep(person_table(listed, _usable(deaths), _usable(deprivation), as_of))
    rows = keep_events(dated_rows(cdm, known, settings, as_of))
    visits = judge_visits(cdm.read(tables.VISIT), cdm.read(tables.CONCEPT_ANCESTOR), known, as_of)
    visits = kept(tables.VISIT, visits, keep_events)
    periods = kept(tables.OBSERVATION_PERIOD, judge_periods(cdm.read(tables.OBSERVATION_PERIOD), known, as_of))

    care = rows.select("person_id", "source_table", F.col("event_date").alias("day"), "outcome")
    if cdm.has(tables.VISIT):
        care = care.union(visits.select("person_id", F.lit(tables.VISIT.name), "start_date", "outcome"))
    dated = [care.drop("person_id"), known.select(F.lit(tables.DEATH.name), "death_date", "absence")]
    if cdm.has(tables.OBSERVATION_PERIOD):
        dated.append(periods.selectExpr(f"stack(2, '{STARTS}', start_date, '{ENDS}', end_date)", "outcome"))
    days, outlived = count_days(dated)
    placeholders = Placeholders.of(days)
    alive = last_alive(care, placeholders)
    n_doubted = (alive := keep(alive)).count() if outlived else 0
    if n_doubted or any(day in placeholders for day in days.get(tables.DEATH.name, ())):
        deaths = kept(tables.DEATH, credible_deaths(deaths, alive, placeholders))
        listed = credible_own_deaths(listed, alive, placeholders)
        before, known = known, keep(person_table(listed, _usable(deaths), _usable(deprivation), as_of))
        revived = keep(known.select("person_id", "death_date").exceptAll(before.select("person_id", "death_date")))
        rows = restored(rows, "event_date", revived)
        visits = kept(tables.VISIT, longest_visits(restored(visits, "start_date", revived)))
    rows, visits = placeholders.set_aside(rows, "event_date"), placeholders.set_aside(visits, "start_date")
    open_ended = placeholders.include(F.col("end_date"))
    visits = visits.withColumn("end_date", F.when(open_ended, F.col("start_date")).otherwise(F.col("end_date")))

    coded = coded_rows(cdm, rows, settings, range_source, keep)
    links = all_links(phecodes, cdm, coded.codes, coded.concepts)
    derived = DerivedTables.of(coded.rows, coded.codes, known, links, keep_events)
    judged = {
        tables.PERSON: persons,
        tables.DEATH: deaths,
        tables.DEPRIVATION: deprivation,
        tables.VISIT: visits,
        tables.OBSERVATION_PERIOD: periods,
    }
    audit = _audit(coded.counts, derived.tally("source"), {t.name: found for t, found in judged.items() if cdm.has(t)})
    people = known.where("absence IS NULL").drop("absence")
    periods = _usable(periods) if tables.OBSERVATION_PERIOD.name in audit else periods_from_events(derived.events)
    return Extract(people, coded, derived, links, _usable(visits), periods, audit, n_doubted)


def in_memory(rows: DataFrame) -> DataFrame:
    return rows.localCheckpoint()


def _usable(rows: DataFrame) -> DataFrame:
    return rows.where("outcome IS NULL").drop("outcome")


def _audit(event_counts: Counter[tuple[str, str]], distinct: dict[int, int], judged: dict[str, DataFrame]) -> Audit:
    others = (
        rows.select(F.lit(name).alias("source_table"), F.coalesce("outcome", F.lit(row_outcomes.KEPT)).alias("outcome"))
        for name, rows in judged.items()
    )
    counted = reduce(DataFrame.union, others).groupBy("source_table", "outcome").count().collect()
    counts = event_counts + Counter({(table, outcome): n_rows for table, outcome, n_rows in counted})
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
