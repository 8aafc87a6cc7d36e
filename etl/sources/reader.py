"""Open a CDM: find its tables, check their columns, and hand them out typed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from phevec.errors import InputError
from phevec.etl.meds.dataset import MedsDataset
from phevec.etl.meds.source import MedsSource
from phevec.etl.settings import CdmSettings
from phevec.etl.sources import tables
from phevec.etl.sources.catalog import SCHEME, CatalogSource
from phevec.etl.sources.folder import FolderSource
from phevec.etl.sources.jdbc import JdbcSource
from phevec.etl.sources.packed import unpacked
from phevec.etl.sources.refusal import refusals
from phevec.etl.sources.source import MALFORMED, CdmSource, Extras, TablePart
from phevec.etl.sources.tables import CdmTable
from phevec.etl.sources.typed import no_rows, typed
from phevec.spark_conf import analysed_now, dropping, properties

_READ_CONF = {
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",
    # A session that skips bad files would lose their rows unseen.
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    # Rows from the driver would otherwise become part of the query plan, and be walked by every optimizer rule.
    "spark.sql.execution.arrow.localRelationThreshold": "0",
}


@dataclass(frozen=True)
class Cdm:
    spark: SparkSession
    frames: dict[str, DataFrame]
    """The typed rows of each table that was found."""
    columns: dict[str, set[str]]
    """The columns that each is stored with."""
    extras: Extras = field(default_factory=Extras)

    def has(self, table: CdmTable) -> bool:
        return table.name in self.frames

    def read(self, table: CdmTable) -> DataFrame:
        """An absent table has no rows."""
        return self.frames[table.name] if self.has(table) else self.spark.sql(no_rows(table))

    def identity(self) -> tuple[str | None, str]:
        """The name that the CDM gives itself, and its version: stated, or else judged by its columns."""
        row = self.read(tables.CDM_SOURCE).first() if self.has(tables.CDM_SOURCE) else None
        if row and (row.cdm_version or "").startswith("MEDS"):
            return row.cdm_source_name, row.cdm_version
        stated = row and row.cdm_version and row.cdm_version.lower().removeprefix("cdm").strip(" v")
        return row.cdm_source_name if row else None, stated or self._version_by_columns()

    def _version_by_columns(self) -> str:
        stored = set().union(*self.columns.values())
        if "death_datetime" in self.columns["person"]:
            return "6.0, by its columns"
        if stored & {"procedure_end_date", "admitted_from_concept_id", "observation_event_id"}:
            return "5.4, by its columns"
        if "visit_detail_id" in stored:
            return "5.3, by its columns"
        return "5.2, by its columns" if "qualifier_source_value" in stored else "not stated"


@contextmanager
def open_cdm(spark: SparkSession, settings: CdmSettings, *, is_sample: bool = False) -> Iterator[Cdm]:
    """The frames can be computed only inside the block, which also turns a fault in a file into a plain message.

    `is_sample`: the first shards of a MEDS dataset will do.
    """
    with properties(spark, _READ_CONF), refusals(), ExitStack() as stack:
        meds = _meds(spark, settings, stack, is_sample=is_sample)
        parts = _find(spark, settings, stack, meds)
        frames = {table.name: _typed(found, table, settings, stack) for table, found in parts.items()}
        columns = {table.name: {c for part in found for c in part.frame.columns} for table, found in parts.items()}
        yield Cdm(spark, frames, columns, meds.extras() if meds else Extras())


@contextmanager
def open_cohort_table(spark: SparkSession, settings: CdmSettings, file: str | Path | None) -> Iterator[DataFrame]:
    """An OHDSI cohort table, from `file` or else the CDM, as in `open_cdm`. A field that it lacks is left out."""
    if file is not None and "://" not in str(file) and not (file := Path(file).expanduser().resolve()).exists():
        raise InputError(f"There is no file {file} to import.")
    table = tables.COHORT
    with properties(spark, _READ_CONF), refusals(), ExitStack() as stack:
        if file is None:
            source = _source(spark, settings, stack, (table,))
            place, parts = source.place, source.read(table)
        else:
            place, parts = str(file), FolderSource(spark, str(file), "--import", settings).read_whole(table)
        if not parts:
            raise InputError(f"{place} has no cohort table.")
        stored = {column for part in parts for column in part.frame.columns}
        rows = _typed(parts, table, settings, stack)
        if malformed := rows.where(MALFORMED).count():
            raise InputError(f"{malformed:,} rows of the cohort table have the wrong number of cells. Mend them.")
        yield rows.drop(*(field.name for field in table.fields if stored.isdisjoint(field.columns)))


def _typed(parts: Sequence[TablePart], table: CdmTable, settings: CdmSettings, stack: ExitStack) -> DataFrame:
    """Its files are listed, or its database is asked for the columns, once and not for each query."""
    rows, view = analysed_now(reduce(DataFrame.union, (typed(part, table, settings.date_order) for part in parts)))
    if view:
        stack.enter_context(dropping(rows.sparkSession, view))
    return rows


def _meds(spark: SparkSession, settings: CdmSettings, stack: ExitStack, *, is_sample: bool) -> MedsSource | None:
    if settings.location.startswith(("jdbc:", SCHEME)) or not (dataset := MedsDataset.find(spark, settings)):
        return None
    wanted = [table for table in tables.TABLES if table.is_vocabulary]
    vocabulary = _source(spark, settings, stack, wanted) if settings.vocabulary else None
    return MedsSource(dataset, vocabulary, settings, stack, is_sample=is_sample)


def _find(
    spark: SparkSession, settings: CdmSettings, stack: ExitStack, meds: CdmSource | None
) -> dict[CdmTable, list[TablePart]]:
    wanted = [table for table in tables.TABLES if table.name not in settings.skip_tables]
    if meds:
        source = vocabulary = meds
    elif settings.vocabulary or settings.jdbc_vocabulary_schema:
        source = _source(spark, settings, stack, [table for table in wanted if not table.is_vocabulary])
        vocabulary = _source(spark, settings, stack, [table for table in wanted if table.is_vocabulary])
    else:
        source = vocabulary = _source(spark, settings, stack, wanted)
    parts = {}
    for table in tables.TABLES:
        if table is tables.DEPRIVATION and settings.deprivation:
            file = FolderSource(spark, settings.deprivation, "cdm.deprivation", settings)
            parts[table] = file.read_whole(table)
            if not parts[table]:
                raise InputError(f"{file.place} is empty. Correct or remove the setting cdm.deprivation.")
        elif table.name not in settings.skip_tables:
            parts[table] = (vocabulary if table.is_vocabulary else source).read(table)
    if not parts[tables.PERSON]:
        raise InputError(
            f"{source.place} has no person table. "
            "Point the setting cdm.location at the folder or database that holds the CDM's tables, or at the folder "
            "that holds a MEDS dataset's `data` and `metadata`."
        )
    if not any(parts.get(table) for table in tables.EVENT_TABLES):
        names = ", ".join(table.name for table in tables.EVENT_TABLES if table in parts)
        raise InputError(f"{source.place} has no event table. Add at least one of: {names or 'cdm.skip_tables'}.")
    if vocabulary is not source and not parts[tables.CONCEPT]:
        raise InputError(f"{vocabulary.place} has no concept table. Correct or remove the vocabulary's setting.")
    return {table: found for table, found in parts.items() if found}


def _source(spark: SparkSession, settings: CdmSettings, stack: ExitStack, wanted: Sequence[CdmTable]) -> CdmSource:
    """The source of the `wanted` tables, which are looked for beside the first. It stays open as long as `stack`."""
    place, setting, schema = settings.location, "cdm.location", settings.jdbc_schema
    if wanted[0].is_vocabulary:
        place, setting, schema = settings.vocabulary or place, "cdm.vocabulary", settings.jdbc_vocabulary_schema
        # Athena's files are UTF-8, whatever the site's own are.
        settings = settings.model_copy(update={"encoding": "utf-8"})
    if place.startswith("jdbc:"):
        return JdbcSource(spark, place, schema, settings)
    if place.startswith(SCHEME):
        return CatalogSource(spark, place, setting)
    folder = stack.enter_context(unpacked(spark, place, setting, schema, wanted))
    return FolderSource(spark, folder, setting, settings, beside=wanted[0])
