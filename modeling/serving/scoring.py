"""Apply a model on Spark's executors."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.driver import shuffle_tasks
from phevec.history_rows import history_rows
from phevec.modeling.model import Model
from phevec.modeling.serving.vector_files import VectorFile, encoded_files
from phevec.progress import progress
from phevec.warehouse.parcels import parcels
from phevec.warehouse.scratch import Scratch
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, outside

if TYPE_CHECKING:
    from phevec.warehouse.database import Relation
    from phevec.warehouse.publish import Publication


def files_on_spark(job: "Publication", model: Model, chosen: "Relation | None") -> Iterator[VectorFile]:
    """The `encoded_files` of everyone, or of the `chosen` people. Java sees them as bytes, and no vector's numbers."""
    events, people = job.read(CODE_EVENT).where(outside(model.vocabulary.ignored)), job.read(PERSON)
    if chosen is None:
        histories = history_rows(events, people)
    else:
        listed = job.scratch(chosen)
        histories = history_rows(events.join(listed, "person_id", "semi"), people).join(listed, "person_id")
    files, build_id = parcels(job, model.to_files()), job.build.build_id

    def encode(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for name, content in encoded_files(on_executor(files), build_id, batches):
            yield pa.record_batch({"name": [name], "file": [content]})

    with progress("Encoding on Spark"), Scratch(job.scratch_folder()) as scratch:
        scratch.keep(spread(histories).mapInArrow(encode, "name string, file binary"))
        yield from scratch.drained("name", "file")


def spread(histories: DataFrame) -> DataFrame:
    """Repartition into many equal tasks. Spark sizes tasks by bytes, and these rows are few but costly."""
    # By person_id itself, Spark would take this for the shuffle that grouped the events, and drop it.
    return histories.repartition(shuffle_tasks(histories), F.xxhash64("person_id"))


def on_executor(files: dict[str, bytes]) -> Model:
    """The model, on the GPU that Spark gave the task. Where Spark gives none, tasks share those present."""
    model = Model.from_files(files)
    if task := TaskContext.get():
        given = task.resources().get("gpu")
        model.encoder.use_gpu(int(given.addresses[0]) if given else os.getpid())
    return model
