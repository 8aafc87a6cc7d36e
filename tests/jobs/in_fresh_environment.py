"""Run where phevec is not installed: `load_model` and `spark_udf`, for the models and rows of a JSON file."""

import importlib.util
import json
import sys
from pathlib import Path

import mlflow
import pandas as pd
from pyspark.sql import SparkSession, functions

COLUMNS = {"codes": "array<string>", "dates": "array<date>", "values": "array<double>", "units": "array<string>"}

assert importlib.util.find_spec("phevec") is None
file = Path(sys.argv[1])
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
answers = {}
for uri, records in json.loads(file.read_text()).items():
    loaded = mlflow.pyfunc.load_model(uri).predict(pd.DataFrame(records))
    rows = spark.read.json(spark.sparkContext.parallelize(map(json.dumps, records), 1))
    rows = rows.withColumns({name: rows[name].cast(kind) for name, kind in COLUMNS.items()})
    scored = rows.select(mlflow.pyfunc.spark_udf(spark, uri)(functions.struct(*rows.columns)).alias("answer"))
    answers[uri] = {
        "load_model": loaded.to_dict("records") if isinstance(loaded, pd.DataFrame) else loaded.tolist(),
        "spark_udf": [row.asDict(recursive=True)["answer"] for row in scored.collect()],
    }
file.write_text(json.dumps(answers))
