"""A MEDS dataset as the CDM tables that a build reads.

One scan finds the distinct codes, whose meaning is decided here. A second sorts the rows into tables, in Spark's cache.
"""

import logging
from collections import Counter
from contextlib import ExitStack
from functools import cached_property, reduce

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.driver import collect, frame_of
from phevec.errors import InputError
from phevec.etl.build import row_outcomes
from phevec.etl.meds import spelling
from phevec.etl.meds.concepts import ConceptIds, DatasetConcepts, looked_up
from phevec.etl.meds.dataset import MedsDataset
from phevec.etl.meds.spelling import OWN_CODES, TRAIT_COLUMNS, Meaning, meaning_of
from phevec.etl.settings import CdmSettings
from phevec.etl.sources import tables
from phevec.etl.sources.source import CdmSource, Extras, TablePart
from phevec.etl.sources.tables import CdmTable
from phevec.etl.sources.typed import typed
from phevec.spark_conf import unless_serverless

log = logging.getLogger(__name__)

_MAX_CODES, _MAX_BROADCAST = 2_000_000, 500_000
_KEY = {"code": pa.string(), "omop_table": pa.string(), "has_number": pa.bool_(), "is_static": pa.bool_()}
_DICTIONARY = pa.schema(
    _KEY
    | dict.fromkeys(("role", "value", "code_unit", "span"), pa.string())
    | {"is_end": pa.bool_(), "source_concept_id": pa.int64(), "concept_id": pa.int64()}
)
_SPANS = (tables.VISIT.name, tables.OBSERVATION_PERIOD.name)
_READ = {*(table.name for table in tables.TABLES), *TRAIT_COLUMNS}
_RESULT = "^(LOW|NORMAL|HIGH|ABNORMAL|POSITIVE|NEGATIVE)$"
_INPATIENT = 9201


class MedsSource:
    """With a `vocabulary`, codes get the concepts that they would have in a CDM. It stays open as long as `stack`."""

    def __init__(
        self,
        dataset: MedsDataset,
        vocabulary: CdmSource | None,
        settings: CdmSettings,
        stack: ExitStack,
        *,
        is_sample: bool,
    ) -> None:
        self.place = dataset.place
        self._dataset, self._spark, self._settings = dataset, dataset.spark, settings
        self._vocabulary = {t: vocabulary.read(t) for t in tables.TABLES if vocabulary and t.is_vocabulary}
        if vocabulary and not self._vocabulary[tables.CONCEPT]:
            raise InputError(f"{vocabulary.place} has no concept table. Correct or remove the vocabulary's setting.")
        self._shards = dataset.first_shards if is_sample else dataset.shards
        log.info("Reading the codes of %s, a MEDS dataset", self.place)
        rows = dataset.rows(self._shards).withColumns(
            {
                **{name: F.coalesce(name, F.lit("")) for name in ("code", "omop_table")},
                "has_number": F.isnotnull("number"),
                "is_static": F.isnull("date"),
            }
        )
        dictionary = self._read_codes(rows)
        if not self._n_rows[tables.PERSON.name]:
            raise InputError(
                f"{self.place} has no row with the code {spelling.BIRTH}, and every model needs people's ages. "
                "Add one for each subject. The first day of the year of birth will do."
            )
        self._rows = _sorted_into_tables(rows, dictionary)
        with unless_serverless():
            stack.callback(self._rows.persist(StorageLevel.DISK_ONLY).unpersist)

    def read(self, table: CdmTable) -> list[TablePart]:
        parts = self._vocabulary.get(table, [])
        if table is tables.CONCEPT and len(concepts := self._concepts.rows()):
            return [*parts, TablePart(self.place, frame_of(self._spark, concepts).coalesce(1))]
        if table is tables.CDM_SOURCE:
            described = self._dataset.description
            row = {
                "cdm_source_name": [str(described.get("dataset_name", ""))],
                "cdm_version": [f"MEDS {described.get('meds_version', '')}"],
            }
            return [TablePart(self.place, frame_of(self._spark, pa.table(row)))]
        return [TablePart(self.place, self._table(table))] if self._n_rows[table.name] else parts

    def extras(self) -> Extras:
        counts = Counter({role: n_rows for role, n_rows in self._n_rows.items() if role not in _READ})
        counts[row_outcomes.JOINED] = sum(self._n_rows[trait] for trait in TRAIT_COLUMNS)
        if any(self._n_rows[name] for name in _SPANS):
            for has_start, n_spans, n_rows in (
                self._spans.groupBy("has_start").agg(F.count("*"), F.sum("n_rows")).collect()
            ):
                counts[row_outcomes.JOINED if has_start else row_outcomes.NO_START] += n_rows - has_start * n_spans
        splits = self._dataset.splits()
        is_followed = self._settings.subject_splits
        notes = {
            f"Only {len(self._shards):,} of the dataset's {len(self._dataset.shards):,} shards were read.": (
                len(self._shards) < len(self._dataset.shards)
            ),
            "The dataset's own splits decide who trains, validates and tests. To ignore them, set cdm.subject_splits "
            "= false.": splits is not None and is_followed,
            "The dataset's own splits are ignored (cdm.subject_splits), so its held-out people may train.": (
                splits is not None and not is_followed
            ),
            "No row gives a sex, so everybody's is unknown. Add a row such as GENDER//F for each subject.": (
                not self._n_rows[spelling.SEX]
            ),
            f"{self._n_own:,} rows have a code of no known vocabulary. Such a code is kept as written and has no "
            "phecode. To leave them out, set cdm.standard_concepts = false.": self._n_own
            and self._settings.standard_concepts,
        }
        said = tuple(note for note, applies in notes.items() if applies)
        return Extras(dict((+counts).most_common()), said, splits if is_followed else None)

    def _read_codes(self, rows: DataFrame) -> pa.Table:
        """The dictionary, by which rows are sorted into tables."""
        used = rows.groupBy(*_KEY).count()
        if (metadata := self._dataset.codes()) is not None:
            used = used.join(metadata, "code", "left")
        remedy = "Move values out of the codes, into numeric_value and text_value."
        found = collect(used, limit=_MAX_CODES, what="distinct MEDS codes", remedy=remedy)
        codes = found.sort_by([(name, "ascending") for name in _KEY]).to_pylist()
        meanings = [
            meaning_of(
                row["code"],
                row["omop_table"],
                list(filter(None, row.get("parents") or ())),
                has_number=row["has_number"],
                is_static=row["is_static"],
            )
            for row in codes
        ]
        self._concepts = DatasetConcepts(self._known(meanings))
        self._n_rows, self._n_own = Counter[str](), 0
        for row, meaning in zip(codes, meanings, strict=True):
            ids = self._concepts.ids_of(meaning, row.get("description"))
            row |= meaning._asdict() | {
                "code_unit": meaning.unit,
                "source_concept_id": ids.source,
                "concept_id": ids.standard,
            }
            self._n_rows[meaning.role] += row["count"]
            is_own = meaning.own and meaning.own.vocabulary_id == OWN_CODES and not (meaning.value or meaning.named)
            self._n_own += row["count"] * bool(is_own)
        return pa.Table.from_pylist([row for row in codes if row["role"] in _READ], _DICTIONARY)

    def _known(self, meanings: list[Meaning]) -> dict[str, ConceptIds]:
        from phevec.etl.codes.concepts import maps_to

        def read(*wanted: CdmTable) -> DataFrame | None:
            order = self._settings.date_order
            parts = [typed(part, table, order) for table in wanted for part in self._vocabulary.get(table, ())]
            return reduce(DataFrame.union, parts) if parts else None

        concepts, relations = read(tables.CONCEPT, tables.CONCEPT_CPT4), read(tables.CONCEPT_RELATIONSHIP)
        named = [concept for meaning in meanings for concept in meaning.named]
        if concepts is None or not named:
            return {}
        return looked_up(named, concepts, None if relations is None else maps_to(relations))

    def _table(self, table: CdmTable) -> DataFrame:
        """With the CDM's names for its columns."""
        if table is tables.PERSON:
            return self._people()
        own = F.col("role") == table.name
        rows = self._spans.where(own & F.col("has_start")) if table.name in _SPANS else self._rows.where(own)
        if table is tables.VISIT:
            # If it were not taken for a stay, an index date inside it would see the diagnoses of its discharge.
            rows = rows.withColumn("concept_id", F.expr(f"coalesce(concept_id, IF(end_date > date, {_INPATIENT}, 0))"))
        if table is tables.DEPRIVATION:
            rows = rows.withColumn("level", F.col("value"))
        return rows.select(*(F.col(f.name).alias(f.columns[0]) for f in table.fields if f.name in rows.columns))

    def _people(self) -> DataFrame:
        """A row for each birth. Of several values of a trait, the first counts, so that a later one changes nothing."""
        value = F.struct("date", F.coalesce("value", F.col("concept_id").cast("string")).alias("value"))
        firsts = (F.min(F.when(F.col("role") == trait, value))["value"].alias(trait) for trait in TRAIT_COLUMNS)
        traits = self._rows.where(F.col("role").isin(*TRAIT_COLUMNS)).groupBy("person_id").agg(*firsts)
        births = self._rows.where(F.col("role") == tables.PERSON.name).selectExpr("person_id", "date AS birth_datetime")
        return births.join(traits, "person_id", "left")

    @cached_property
    def _spans(self) -> DataFrame:
        """Visits and periods, each from `n_rows`: those with its visit_id, or else a start and the ends that follow.

        On one day an end comes before a start, so that a discharge does not end that day's readmission. If none is
        open and the day has as many of each, they are that day's own, and the starts come first.
        """
        alike = ("person_id", "span", F.isnull("visit_id"))
        opened = F.sum(F.when(F.col("is_end"), -1).otherwise(1)).over(Window.partitionBy(*alike, "date"))
        is_open = F.last(F.when(F.col("opened") != 0, F.col("opened") > 0), ignorenulls=True).over(
            Window.partitionBy(*alike).orderBy("date")
        )
        rows = self._rows.where(F.col("role").isin(*_SPANS)).withColumn("opened", opened)
        rows = rows.withColumn("ends_first", (F.col("opened") != 0) | F.coalesce(is_open, F.lit(False)))
        in_order = Window.partitionBy(*alike).orderBy("date", F.col("is_end") != F.col("ends_first"), "concept_id")
        starts = F.count_if(~F.col("is_end")).over(in_order.rowsBetween(Window.unboundedPreceding, Window.currentRow))
        # meds_etl gives a visit a second row, for the place of discharge. One of OMOP's four kinds goes before that.
        is_kind = F.coalesce(F.col("concept_id").isin(262, 9201, 9202, 9203), F.lit(False))
        start = F.when(~F.col("is_end"), F.struct("date", (~is_kind).alias("rank"), "concept_id", "end_date"))
        return (
            rows.withColumn("number", F.when(F.isnull("visit_id"), starts))
            .groupBy("person_id", "role", "span", "visit_id", "number")
            .agg(
                F.min(start).alias("start"),
                F.min(F.when(F.col("is_end"), F.col("date"))).alias("ended"),
                F.count("*").alias("n_rows"),
            )
            .selectExpr(
                "person_id",
                "role",
                "n_rows",
                "start IS NOT NULL AS has_start",
                "start.date",
                "start.concept_id",
                "coalesce(start.end_date, ended) AS end_date",
            )
        )


def _sorted_into_tables(rows: DataFrame, dictionary: pa.Table) -> DataFrame:
    """Columns are named as the tables' fields. Sorted by `role`, a table skips the cached batches of the others."""
    meanings = frame_of(rows.sparkSession, dictionary).coalesce(1)

    def of_test(expression: str, name: str) -> str:
        return f"IF(role = '{tables.MEASUREMENT.name}', {expression}, NULL) AS {name}"

    return (
        rows.join(F.broadcast(meanings) if len(dictionary) < _MAX_BROADCAST else meanings, list(_KEY))
        .selectExpr(
            *("role", "person_id", "end_date", "value", "source_concept_id", "concept_id", "span", "is_end"),
            "coalesce(cdm_date, date) AS date",
            "IF(span IS NULL, NULL, visit_id) AS visit_id",
            "IF(visit_id IS NULL, NULL, xxhash64(visit_id)) AS visit_occurrence_id",
            "IF(try_cast(on_admission AS boolean), 'POA', NULL) AS status",
            # MEDS has 32 bits. By way of text, 5.4 stays 5.4.
            of_test("double(string(float(number)))", "number"),
            of_test("regexp_replace(coalesce(unit, code_unit), '^UCUM/', '')", "unit_source_value"),
            of_test(f"coalesce(level, regexp_substr(upper(text), '{_RESULT}'))", "given_level"),
            of_test("try_cast(regexp_extract(text, '^OMOP_CONCEPT_ID/([0-9]+)$') AS bigint)", "value_as_concept_id"),
        )
        .sortWithinPartitions("role")
    )
