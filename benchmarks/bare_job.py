"""The least that a build could be: `python -m benchmarks.bare_job CDM OUT` groups the events by person into Delta."""

import sys
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.settings import SparkSettings
from phevec.spark import session

TABLES = {
    "condition_occurrence": ("condition_start_date", "condition_source_value"),
    "procedure_occurrence": ("procedure_date", "procedure_source_value"),
    "observation": ("observation_date", "observation_source_value"),
}

if __name__ == "__main__":
    cdm, out = sys.argv[1:]
    with session(SparkSettings()) as spark:
        parts = (spark.read.parquet(f"{cdm}/{name}").select("person_id", *columns) for name, columns in TABLES.items())
        events = reduce(DataFrame.union, parts).toDF("person_id", "date", "code")
        histories = events.groupBy("person_id").agg(F.collect_list(F.struct("date", "code")).alias("events"))
        histories.write.format("delta").mode("overwrite").save(out)
