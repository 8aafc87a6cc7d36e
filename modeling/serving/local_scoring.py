"""Encode a population on this process's threads. It holds a bounded part at a time, and starts no Java."""

import math
from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from phevec.histories import TRAITS
from phevec.modeling.model import Model
from phevec.modeling.serving.vector_files import VectorFile, encoded_files
from phevec.progress import progress
from phevec.threads import side_by_side
from phevec.warehouse.database import Relation
from phevec.warehouse.history_batches import population_batches
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, outside

_PIECES = 8
"""So that the threads share even a small population."""
_FEWEST_PER_PIECE, _MOST_PER_PIECE = 256, 16_384


def files_in_process(job: Publication, model: Model, chosen: Relation | None) -> Iterator[VectorFile]:
    """The `encoded_files` of everyone, or of the `chosen` people."""
    db, on_gpu, build_id = job.db, model.on_gpu(0), job.build.build_id
    everyone = db.read(PERSON).select("person_id", "birth_date", *TRAITS)
    people = everyone if chosen is None else everyone.join(chosen, "person_id")
    histories = population_batches(db, job.stored(CODE_EVENT), outside(model.vocabulary.ignored), people)
    count = len(people)
    size = min(max(math.ceil(count / _PIECES), _FEWEST_PER_PIECE), _MOST_PER_PIECE)
    pieces = (piece for batch in histories for piece in _divided(batch, size))
    found = side_by_side(lambda piece: (len(piece), [*encoded_files(on_gpu, build_id, [piece])]), pieces)
    advice = "A cluster in spark.master shortens it. `phevec refresh` encodes only people who changed."
    with progress("Encoding", count, "people", advice) as advance, closing(found):
        for n_people, files in found:
            yield from files
            advance(n_people)


def _divided(batch: pa.RecordBatch, most: int) -> list[pa.RecordBatch]:
    size = math.ceil(len(batch) / math.ceil(len(batch) / most))
    return [batch.slice(start, size) for start in range(0, len(batch), size)]
