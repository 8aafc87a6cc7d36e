"""Apply a model on Spark's executors."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from phevec.driver import shuffle_tasks
from phevec.modeling.model import Model
from phevec.modeling.serving.encoding import ENCODED, Level, encode_batches


def encode(model: Model, histories: DataFrame, level: Level = "people") -> DataFrame:
    """`encode_batches` over the rows of `history_rows`."""
    return spread(histories).mapInArrow(partial(_encode_partition, model.to_files(), level), from_arrow_schema(ENCODED))


def spread(histories: DataFrame) -> DataFrame:
    """In many equal tasks. Spark sizes tasks by bytes, which leaves cores idle over these few but costly rows."""
    # By person_id itself, Spark would take this for the shuffle that grouped the events, and drop it.
    return histories.repartition(shuffle_tasks(histories), F.xxhash64("person_id"))


def on_executor(files: dict[str, bytes]) -> Model:
    """The model, on the GPU that Spark gave the task. Where Spark gives none, tasks share those present."""
    model = Model.from_files(files)
    if task := TaskContext.get():
        given = task.resources().get("gpu")
        model.encoder.use_gpu(int(given.addresses[0]) if given else os.getpid())
    return model


def _encode_partition(
    files: dict[str, bytes], level: Level, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    return encode_batches(on_executor(files), batches, level)
