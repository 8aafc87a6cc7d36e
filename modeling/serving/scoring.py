"""Apply a model on Spark's executors."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from phevec.driver import shuffle_tasks
from phevec.history_rows import history_rows
from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import person_rows, person_schema, tables_of
from phevec.modeling.serving.history_hash import hashed_frame
from phevec.warehouse.parcels import parcels
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, outside

if TYPE_CHECKING:
    from phevec.warehouse.publish import Publication


def hashed_histories(job: "Publication", ignored: Sequence[str]) -> DataFrame:
    return hashed_frame(history_rows(job.read(CODE_EVENT).where(outside(ignored)), job.read(PERSON)))


def encoded_on_spark(
    job: "Publication", model: Model, origin: Mapping[str, str], histories: DataFrame, reuse: bool
) -> tuple[DataFrame, int]:
    """Everyone's `person_rows`, and the number of people who were encoded for them."""
    kept = []
    if reuse:
        before = [job.read(table).where(F.col("model_id") == origin["model_id"]) for table in tables_of(model)]
        unchanged = job.scratch(before[0].join(histories, ["person_id", "history_hash"], "semi").select("person_id"))
        kept = [rows.join(unchanged, "person_id", "semi") for rows in before]
        histories = histories.join(unchanged, "person_id", "anti")
    files = parcels(job, model.to_files())
    encoded = spread(histories).mapInArrow(
        lambda batches: person_rows(on_executor(files), origin, batches),
        from_arrow_schema(person_schema(model, origin)),
    )
    rows = job.scratch(encoded)
    count = rows.where("year IS NULL").count()
    for earlier in kept:
        rows = rows.unionByName(earlier.withColumn("build_id", F.lit(origin["build_id"])), allowMissingColumns=True)
    return rows, count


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
