"""The files of a MEDS dataset, typed: its rows, its codes' metadata, its description and its splits."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phevec.errors import InputError
from phevec.etl.meds.layout import FORMAT_VERSION, Layout, meds_layout, shards
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.file_names import FileEntry
from phevec.etl.sources.folder import FolderSource
from phevec.etl.sources.source import MALFORMED
from phevec.etl.sources.tables import CdmField, CdmTable
from phevec.etl.sources.typed import typed
from phevec.formats import require_format

_SAMPLE_BYTES = 32 * 2**20
_SUBJECT = CdmField("person_id", "integer", ("subject_id", "patient_id"))
_CODE = CdmField("code", "code", ("code",))
_DATA = CdmTable(
    "MEDS data",
    (
        _SUBJECT,
        _CODE,
        CdmField("date", "date", ("time",)),
        CdmField("cdm_date", "date", ("phevec_date",)),
        CdmField("end_date", "date", ("meds_end",)),
        CdmField("number", "number", ("numeric_value",)),
        CdmField("text", "code", ("text_value",)),
        CdmField("level", "code", ("phevec_level",)),
        CdmField("unit", "code", ("unit",)),
        CdmField("omop_table", "code", ("meds_table",)),
        CdmField("visit_id", "code", ("visit_id", "hadm_id", "visit_occurrence_id")),
        CdmField("on_admission", "code", ("on_admission",)),
    ),
    (("person_id",), ("date",), ("code",)),
)
_CODES = CdmTable("MEDS codes", (_CODE,), (("code",),))
_SPLITS = CdmTable("MEDS splits", (_SUBJECT, CdmField("split", "text", ("split",))), (("person_id",), ("split",)))
_TRAIN, _VALIDATION = ("train", "training"), ("tuning", "validation", "valid", "val", "dev")
_TEST = ("held_out", "test")


class MedsDataset:
    def __init__(self, spark: SparkSession, folder: FolderSource, layout: Layout, settings: CdmSettings) -> None:
        self.spark, self.place = spark, folder.place
        self._folder, self._layout, self._settings = folder, layout, settings
        self.shards = list(shards(layout.data, folder.files.children))
        if not self.shards:
            raise InputError(f"{layout.data.place} holds no Parquet file. Let the MEDS ETL finish, or run it again.")

    @classmethod
    def find(cls, spark: SparkSession, settings: CdmSettings) -> Self | None:
        folder = FolderSource(spark, settings.location, "cdm.location", settings)
        layout = meds_layout(folder.files.root, folder.files.children)
        return cls(spark, folder, layout, settings) if layout else None

    @property
    def first_shards(self) -> list[FileEntry]:
        """A fair sample, since a shard has all the rows of its subjects."""
        sizes = accumulate(shard.size for shard in self.shards)
        return self.shards[: max(sum(size <= _SAMPLE_BYTES for size in sizes), 1)]

    def rows(self, files: Sequence[FileEntry]) -> DataFrame:
        return self._read(_DATA, files)

    def codes(self) -> DataFrame | None:
        """One row for each code, with its `description` and `parents`."""
        if not self._layout.codes:
            return None
        [part] = self._folder.read_entries([self._layout.codes], _CODES)
        _CODES.require_columns(part.frame.columns, part.place)
        stored = dict(part.frame.dtypes)
        parents = {"array<string>": "parent_codes", "string": "array(parent_codes)"}.get(stored.get("parent_codes", ""))
        codes = part.frame.selectExpr(
            "trim(string(code)) AS code",
            f"string({'description' if 'description' in stored else 'NULL'}) AS description",
            f"{parents or 'CAST(NULL AS array<string>)'} AS parents",
        )
        return codes.groupBy("code").agg(F.min("description").alias("description"), F.max("parents").alias("parents"))

    @cached_property
    def description(self) -> dict[str, Any]:
        """What dataset.json holds. All of it is optional."""
        file, found = self._layout.description, {}
        if file and file.size:
            with suppress(ValueError, TypeError):
                found = dict(json.loads(self.spark.read.text(file.pattern, wholetext=True).collect()[0][0]))
        if isinstance(ours := found.get("phevec"), dict):
            require_format(f"The export {self.place}", ours.get("format_version", 1), FORMAT_VERSION)
        return found

    def splits(self) -> DataFrame | None:
        """person_id and `split`, from subject_splits or else the folders of the shards.

        Any other name is `test`, and so is somebody who is listed there too, so that nobody trains by mistake.
        """
        if self._layout.splits:
            listed = self._read(_SPLITS, [self._layout.splits]).where("split IS NOT NULL")
        else:
            inside = {shard: shard.url.removeprefix(self._layout.data.url).split("/")[1] for shard in self.shards}
            names = sorted({name for name in inside.values() if name.lower() in (*_TRAIN, *_VALIDATION, *_TEST)})
            if not names:
                return None
            parts = (
                self.rows([shard for shard in inside if inside[shard] == name]).withColumn("split", F.lit(name))
                for name in names
            )
            listed = reduce(DataFrame.union, parts)
        name = F.lower("split")
        rank = F.max(F.when(name.isin(*_TRAIN), 0).when(name.isin(*_VALIDATION), 1).otherwise(2))
        split = F.when(rank == 0, "train").when(rank == 1, "validation").otherwise("test")
        return listed.where("person_id IS NOT NULL").groupBy("person_id").agg(split.alias("split"))

    def _read(self, table: CdmTable, files: Sequence[FileEntry]) -> DataFrame:
        # Two of meds_etl's columns are words of SQL.
        parts = (
            replace(part, frame=part.frame.withColumnsRenamed({"end": "meds_end", "table": "meds_table"}))
            for part in self._folder.read_entries(files, table)
        )
        return reduce(DataFrame.union, (typed(part, table, self._settings.date_order) for part in parts)).drop(
            MALFORMED
        )
