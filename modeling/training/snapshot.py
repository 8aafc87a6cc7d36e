"""The training snapshot: one build's histories as plain Parquet, read with no Java.

A Delta folder also holds the files of older versions, deleted people included, so training never reads one.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, get_args

import numpy as np
import pyarrow.parquet as pq

from phevec.errors import InputError, SettingsError
from phevec.histories import Histories
from phevec.modeling.method import WHOLE, Shard, Split
from phevec.modeling.methods import PUBLISHED_METHODS
from phevec.modeling.training.stream import read_row_group, row_groups, stream
from phevec.modeling.vocabulary import Vocabulary, VocabularyKind
from phevec.warehouse.location import Location
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import outside

if TYPE_CHECKING:
    from phevec.warehouse.database import Relation
    from phevec.warehouse.publish import Publication

FORMAT_VERSION = 3


class Snapshot:
    """Serves every method that reads the same events, since it holds code strings and no token ids."""

    def __init__(self, location: Location, left_out: Sequence[str] = ()) -> None:
        """It has no event of the vocabularies `left_out`."""
        self.location, self._left_out = location, left_out
        self._description = location / "snapshot.json"
        self._corpora: dict[tuple[VocabularyKind, int], SnapshotCorpus] = {}

    @classmethod
    def of(cls, warehouse: Warehouse, method: str | None = None, location: Location | None = None) -> Self:
        """That of the published build, or one to be written at `location`, with the events that `method` reads."""
        left_out = warehouse.build.supplementary if method in PUBLISHED_METHODS else ()
        name = "-".join((f"{warehouse.build.build_id}.v{FORMAT_VERSION}", *(f"no-{one}" for one in left_out)))
        return cls(location or warehouse.snapshots / name, left_out)

    def exists(self) -> bool:
        return self._description.exists()

    def write(self, job: "Publication", people: "Relation | None" = None) -> None:
        """Of everyone, or of these rows of `person`."""
        from phevec.modeling.training.snapshot_files import code_groups, stage_histories

        staged = job.scratch_folder()
        stage_histories(job, people, outside(self._left_out), staged)
        self.location.remove()
        for file in staged.parquet_files():
            file.move(self.location / "histories" / file.path.removeprefix(f"{staged.path}/"))
        groups = json.dumps(code_groups(job.db)).encode()
        (self.location / "groups.json").write(groups)
        data = "".join((job.manifest.data or job.build.build_id, *self._left_out))
        digest = hashlib.sha256(data.encode() + groups).hexdigest()
        files = {split: [file.name for file in self._folder(split).parquet_files()] for split in get_args(Split)}
        # Written last: it marks the snapshot as complete.
        self._description.write(json.dumps({"digest": digest, "files": files}).encode())

    @property
    def digest(self) -> str:
        """Equal for two builds with the same data."""
        return json.loads(self._description.read())["digest"]

    def histories(self, split: Split) -> Iterator[Histories]:
        """In source codes. They are read without Petastorm, whose import takes longer than a baseline's training."""
        return (Histories.from_arrow(read_row_group(group)) for group in row_groups(self._files(split)))

    def corpus(self, kind: VocabularyKind, min_people: int, earlier: Vocabulary | None = None) -> "SnapshotCorpus":
        """Fit a vocabulary on the training people, in one pass that later methods share, or extend `earlier`."""
        if earlier is None and (known := self._corpora.get((kind, min_people))):
            return known
        groups = json.loads((self.location / "groups.json").read())["lineage" if kind == "codes" else kind]
        if kind == "categories" and not groups:
            raise SettingsError("tokens is categories, but the build has no list. Set phecodes.categories, and build.")
        events: Counter[str] = Counter()

        def counted(batch: Histories) -> Histories:
            events.update(dict(zip(batch.names.to_pylist(), np.bincount(batch.token).tolist(), strict=True)))
            return batch

        vocabulary = Vocabulary.fit(map(counted, self.histories("train")), min_people, kind, groups)
        too_few = len(vocabulary) < 3
        if earlier is not None:
            vocabulary = vocabulary.joined(earlier, groups)
        unknown = sum(count for code, count in events.items() if vocabulary.reading(code) == "unknown")
        files = {split: self._files(split) for split in get_args(Split)}
        corpus = SnapshotCorpus(vocabulary, files, unknown / max(events.total(), 1), min_people)
        if too_few:
            raise InputError(
                f"Too little data to train on: among {corpus.people('train'):,} training people, fewer than two "
                f"tokens occur in at least {min_people} people (setting min_cell_size). Use a larger CDM."
                + " This method reads drugs and tests only with cdm.drugs and cdm.measurements."
                * bool(self._left_out)
            )
        return corpus if earlier is not None else self._corpora.setdefault((kind, min_people), corpus)

    def _folder(self, split: Split) -> Location:
        return self.location / "histories" / f"split={split}"

    def _files(self, split: Split) -> list[Location]:
        """As recorded, so that a file lost since then is an error and not fewer people."""
        return [self._folder(split) / name for name in json.loads(self._description.read())["files"][split]]


@dataclass(frozen=True)
class SnapshotCorpus:
    vocabulary: Vocabulary
    files: dict[Split, list[Location]]
    unknown_share: float
    """Of all training events, those whose code the vocabulary does not know."""
    min_people: int

    def people(self, split: Split) -> int:
        return sum(pq.read_metadata(file.path, filesystem=file.filesystem).num_rows for file in self.files[split])

    def stream(self, split: Split, shuffle: tuple[int, ...] | None = None, shard: Shard = WHOLE) -> Iterator[Histories]:
        groups = row_groups(self.files[split])
        return stream(groups, lambda rows: self.vocabulary.tokenize(Histories.from_arrow(rows)), shuffle, shard)
