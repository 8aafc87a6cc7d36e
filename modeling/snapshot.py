"""The training snapshot: one build's histories as plain Parquet, read with no Java.

A Delta folder also holds the files of older versions, deleted people included, so training never reads one.
"""

import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phevec.errors import InputError, SettingsError
from phevec.histories import Histories
from phevec.history_rows import history_rows
from phevec.modeling.method import Split
from phevec.modeling.stream import row_groups, stream
from phevec.modeling.vocabulary import TokenKind, Vocabulary
from phevec.warehouse.location import Location
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CATEGORY_MAP, CODE_EVENT, PERSON, PHECODE_MAP

FORMAT_VERSION = 1
_PEOPLE_PER_FILE = 100_000
_PEOPLE_PER_ROW_GROUP = 2048


class Snapshot:
    """Serves every method, since it holds code strings and no token ids."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._location = warehouse.location / "snapshots" / f"{warehouse.build.build_id}.v{FORMAT_VERSION}"

    def exists(self) -> bool:
        return self._location.exists()

    def write(self, spark: SparkSession) -> None:
        """Copy the published versions of the tables. The folder gets its name only when it is complete."""
        people = self._warehouse.read(spark, PERSON)
        draft = self._warehouse.location / "snapshots" / f"draft-{secrets.token_hex(4)}"
        try:
            (
                history_rows(self._warehouse.read(spark, CODE_EVENT), people)
                .repartition(people.count() // _PEOPLE_PER_FILE + 1, "person_id")
                # Hash order makes each row group a random sample, and the same one on every run.
                .sortWithinPartitions("split", F.xxhash64("person_id"), "person_id")
                .write.option("parquet.block.row.count.limit", _PEOPLE_PER_ROW_GROUP)
                .partitionBy("split")
                .parquet((draft / "histories").url)
            )
            phecodes = self._warehouse.read(spark, PHECODE_MAP)
            categories = self._warehouse.read(spark, CATEGORY_MAP)
            groups = {
                "phecodes": _groups(phecodes.where("direct"), "phecode"),
                "categories": _groups(categories, "category"),
            }
            (draft / "groups.json").write(json.dumps(groups).encode())
            if not self.exists():
                draft.filesystem.move(draft.path, self._location.path)
        finally:
            draft.remove()

    def corpus(self, kind: TokenKind, min_people: int) -> "SnapshotCorpus":
        """Fit a vocabulary on the training people."""
        files = {
            split: [
                file
                for file in (self._location / "histories" / f"split={split}").children()
                if file.name.endswith(".parquet")
            ]
            for split in get_args(Split)
        }
        groups = {} if kind == "codes" else json.loads((self._location / "groups.json").read())[kind]
        if kind == "categories" and not groups:
            raise SettingsError("tokens is categories, but the build has no list. Set phecodes.categories, and build.")
        training = stream(row_groups(files["train"]), Histories.from_arrow)
        corpus = SnapshotCorpus(Vocabulary.fit(training, min_people, kind, groups), files)
        if len(corpus.vocabulary) < 3:
            raise InputError(
                f"Too little data to train on: among {corpus.people('train'):,} training people, fewer than two "
                f"{kind} occur in at least {min_people} people (setting min_cell_size). Use a larger CDM."
            )
        return corpus


@dataclass(frozen=True)
class SnapshotCorpus:
    vocabulary: Vocabulary
    files: dict[Split, list[Location]]

    def people(self, split: Split) -> int:
        return sum(pq.read_metadata(file.path, filesystem=file.filesystem).num_rows for file in self.files[split])

    def stream(self, split: Split, shuffle: tuple[int, ...] | None = None) -> Iterator[Histories]:
        groups = row_groups(self.files[split])
        return stream(groups, lambda rows: self.vocabulary.tokenize(Histories.from_arrow(rows)), shuffle)


def _groups(mapping: DataFrame, column: str) -> dict[str, list[str]]:
    token = F.concat(F.lit(f"{column.upper()}:"), column)
    rows = (
        mapping.groupBy(F.concat_ws(":", "vocabulary_id", "code").alias("code"))
        .agg(F.sort_array(F.collect_set(token)).alias("tokens"))
        .toArrow()
        .sort_by("code")
    )
    return dict(zip(rows["code"].to_pylist(), rows["tokens"].to_pylist(), strict=True))
