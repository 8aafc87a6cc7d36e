"""Everything that a build takes from a CDM. `phevec check` runs the same steps on a sample."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl import outcomes
from phevec.etl.cdm import tables
from phevec.etl.cdm.reader import Cdm
from phevec.etl.digest import Digest, Keep
from phevec.etl.events import SOURCE_TABLES, coded_rows
from phevec.etl.measurements import Norms
from phevec.etl.people import judge_deaths, judge_deprivation, judge_people, person_table
from phevec.etl.phecodes.mapping import all_links
from phevec.etl.phecodes.maps import PhecodeMap
from phevec.etl.settings import CdmSettings
from phevec.etl.spans import judge_periods, judge_visits, periods_from_events
from phevec.etl.tolerances import Audit
from phevec.warehouse.forgotten import Forgotten


@dataclass(frozen=True)
class Extract:
    people: DataFrame
    digest: Digest
    links: DataFrame
    """The rows of phecode_map."""
    ranges: DataFrame | None
    visits: DataFrame
    periods: DataFrame
    periods_derived: bool
    audit: Audit


def extract(
    cdm: Cdm,
    settings: CdmSettings,
    phecodes: PhecodeMap,
    keep: Keep,
    *,
    as_of: date | None,
    forgotten: Forgotten,
    norms: Norms,
) -> Extract:
    judged: dict[str, DataFrame] = {}

    def kept(table: tables.CdmTable, rows: DataFrame) -> DataFrame:
        if cdm.has(table):
            rows = judged[table.name] = keep(rows)
        return rows.where("outcome IS NULL").drop("outcome")

    judged[tables.PERSON.name] = keep(judge_people(forgotten.mark(cdm.read(tables.PERSON)), as_of))
    known = judged[tables.PERSON.name].where("outcome <=> absence")
    deaths = kept(tables.DEATH, judge_deaths(cdm.read(tables.DEATH), known, as_of))
    deprivation = kept(tables.DEPRIVATION, judge_deprivation(cdm.read(tables.DEPRIVATION), known))
    known = keep(person_table(known, deaths, deprivation, as_of))
    coded = coded_rows(cdm, known, settings, as_of, norms, keep)
    links = keep(all_links(phecodes, cdm, coded))
    digest = Digest.of(coded.rows, coded.codes, known, links, keep)
    visits = kept(tables.VISIT, judge_visits(cdm.read(tables.VISIT), cdm.read(tables.CONCEPT_ANCESTOR), known, as_of))
    periods = kept(tables.OBSERVATION_PERIOD, judge_periods(cdm.read(tables.OBSERVATION_PERIOD), known, as_of))
    audit = _audit(coded.counts, digest.tally("source"), judged)
    derived = tables.OBSERVATION_PERIOD.name not in audit
    people = known.where("absence IS NULL").drop("absence")
    periods = periods_from_events(digest.events) if derived else periods
    return Extract(people, digest, links, coded.ranges, visits, periods, derived, audit)


def _audit(event_counts: DataFrame, distinct: dict[int, int], judged: dict[str, DataFrame]) -> Audit:
    others = (
        rows.select(F.lit(name), F.coalesce("outcome", F.lit(outcomes.KEPT)), F.lit(1)) for name, rows in judged.items()
    )
    counted = reduce(DataFrame.union, others, event_counts).groupBy("source_table", "outcome").sum("n_rows").collect()
    counts = Counter({(table, outcome): n_rows for table, outcome, n_rows in counted})
    for source, table in enumerate(SOURCE_TABLES):
        counts[table, outcomes.KEPT] = distinct.get(source, 0)
        counts[table, outcomes.DUPLICATE] -= distinct.get(source, 0)
    audit: dict[str, dict[str, int]] = {table.name: {} for table in tables.TABLES}
    for (table, outcome), n_rows in sorted(
        counts.items(), key=lambda row: (row[0][1] != outcomes.KEPT, -row[1], row[0])
    ):
        if n_rows:
            audit[table][outcome] = n_rows
    return {table: counts for table, counts in audit.items() if counts}
