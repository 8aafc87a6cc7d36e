"""The training snapshot: one build's histories as plain Parquet, read with no Java.

A Delta folder also holds the files of older versions, deleted people included, so training never reads one.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, get_args

import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.errors import InputError, SettingsError
from phevec.histories import PEOPLE_PER_GROUP, Histories
from phevec.history_rows import history_rows, with_history_hash
from phevec.modeling.method import WHOLE, Shard, Split
from phevec.modeling.training.stream import row_groups, stream
from phevec.modeling.vocabulary import Vocabulary, VocabularyKind
from phevec.warehouse.location import Location
from phevec.warehouse.publish import Publication
from phevec.warehouse.recording import diagnoses, followed_until
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CATEGORY_MAP, CODE_EVENT, OBSERVATION_PERIOD, PERSON, PHECODE_MAP

FORMAT_VERSION = 3
_PEOPLE_PER_FILE = 100_000


class Snapshot:
    """Serves every method, since it holds code strings and no token ids."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._description = location / "snapshot.json"

    @classmethod
    def of(cls, warehouse: Warehouse) -> Self:
        """That of the published build."""
        return cls(warehouse.snapshots / f"{warehouse.build.build_id}.v{FORMAT_VERSION}")

    def exists(self) -> bool:
        return self._description.exists()

    def write(self, job: Publication) -> None:
        """Spark writes only to the job's own folder, since the Java of a killed job may run on."""
        read, staged = job.read, job.scratch_folder()
        people = read(PERSON)
        source_ends = {
            "diagnoses_end": F.lit(followed_until(diagnoses(job.db), "event_date")).cast("date"),
            "deaths_end": F.lit(followed_until(job.db.read(PERSON), "death_date")).cast("date"),
        }
        (
            with_history_hash(history_rows(read(CODE_EVENT), people))
            .join(_follow_up(people, read(OBSERVATION_PERIOD)), "person_id")
            .withColumns(source_ends)
            .withColumn("history_hash", F.xxhash64("history_hash", "death_date", "periods", *source_ends))
            .repartition(people.count() // _PEOPLE_PER_FILE + 1, "person_id")
            # Hash order makes each row group a random sample, and the same one on every run.
            .sortWithinPartitions("split", F.xxhash64("person_id"), "person_id")
            .write.option("parquet.block.row.count.limit", PEOPLE_PER_GROUP)
            .partitionBy("split")
            .parquet(staged.url)
        )
        self.location.remove()
        for file in staged.parquet_files():
            file.move(self.location / "histories" / file.path.removeprefix(f"{staged.path}/"))
        groups = {
            "phecodes": _groups(read(PHECODE_MAP).where("direct"), "phecode"),
            "lineage": _groups(read(PHECODE_MAP), "phecode"),
            "categories": _groups(read(CATEGORY_MAP), "category"),
        }
        content = json.dumps(groups).encode()
        (self.location / "groups.json").write(content)
        files = {split: self._written(split) for split in get_args(Split)}
        digest = hashlib.sha256(content)
        for split, found in files.items():
            digest.update(split.encode())
            for file in found:
                rows = pq.read_table(file.path, filesystem=file.filesystem, columns=["history_hash"], partitioning=None)
                digest.update(rows["history_hash"].to_numpy().tobytes())
        names = {split: [file.name for file in found] for split, found in files.items()}
        # Written last: it marks the snapshot as complete.
        self._description.write(json.dumps({"digest": digest.hexdigest(), "files": names}).encode())

    @property
    def digest(self) -> str:
        """Equal for two builds that give training the same data."""
        return json.loads(self._description.read())["digest"]

    def histories(self, split: Split) -> Iterator[Histories]:
        """In source codes."""
        return stream(row_groups(self._files(split)), Histories.from_arrow)

    def corpus(self, kind: VocabularyKind, min_people: int) -> "SnapshotCorpus":
        """Fit a vocabulary on the training people."""
        groups = json.loads((self.location / "groups.json").read())["lineage" if kind == "codes" else kind]
        if kind == "categories" and not groups:
            raise SettingsError("tokens is categories, but the build has no list. Set phecodes.categories, and build.")
        vocabulary = Vocabulary.fit(self.histories("train"), min_people, kind, groups)
        corpus = SnapshotCorpus(vocabulary, {split: self._files(split) for split in get_args(Split)})
        if len(vocabulary) < 3:
            raise InputError(
                f"Too little data to train on: among {corpus.people('train'):,} training people, fewer than two "
                f"tokens occur in at least {min_people} people (setting min_cell_size). Use a larger CDM."
            )
        return corpus

    def _folder(self, split: Split) -> Location:
        return self.location / "histories" / f"split={split}"

    def _written(self, split: Split) -> list[Location]:
        return [file for file in self._folder(split).children() if file.name.endswith(".parquet")]

    def _files(self, split: Split) -> list[Location]:
        """As recorded, so that a file lost since then is an error and not fewer people."""
        return [self._folder(split) / name for name in json.loads(self._description.read())["files"][split]]


@dataclass(frozen=True)
class SnapshotCorpus:
    vocabulary: Vocabulary
    files: dict[Split, list[Location]]

    def people(self, split: Split) -> int:
        return sum(pq.read_metadata(file.path, filesystem=file.filesystem).num_rows for file in self.files[split])

    def stream(self, split: Split, shuffle: tuple[int, ...] | None = None, shard: Shard = WHOLE) -> Iterator[Histories]:
        groups = row_groups(self.files[split])
        return stream(groups, lambda rows: self.vocabulary.tokenize(Histories.from_arrow(rows)), shuffle, shard)


def _follow_up(people: DataFrame, periods: DataFrame) -> DataFrame:
    listed = F.sort_array(F.collect_list(F.struct("start_date", "end_date"))).alias("periods")
    return people.select("person_id", "death_date").join(periods.groupBy("person_id").agg(listed), "person_id", "left")


def _groups(mapping: DataFrame, column: str) -> dict[str, list[str]]:
    token = F.concat(F.lit(f"{column.upper()}:"), column)
    rows = (
        mapping.groupBy(F.concat_ws(":", "vocabulary_id", "code").alias("code"))
        .agg(F.sort_array(F.collect_set(token)).alias("tokens"))
        .toArrow()
        .sort_by("code")
    )
    return dict(zip(rows["code"].to_pylist(), rows["tokens"].to_pylist(), strict=True))
