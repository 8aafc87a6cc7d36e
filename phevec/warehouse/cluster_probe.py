"""Find out before a job's work whether a Spark that runs elsewhere can do it."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from phevec import __version__
from phevec.errors import SetupError
from phevec.spark import condition_of
from phevec.spark_conf import is_embedded, is_unreachable
from phevec.warehouse.location import Location

_SHARE = (
    "Put the warehouse on S3, or on a disk that this machine and all of Spark's mount at the same path, "
    "and let both users write there."
)


def require_reach(spark: SparkSession, warehouse: Location, scratch: Location) -> None:
    """An executor reads a file of this process's and imports phevec, and this process takes over what it writes."""
    if is_embedded(spark):
        return

    # Defined here, it is pickled whole, and so runs where phevec is missing.
    def installed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            from phevec import __version__ as found
        except ImportError:
            found = "no"
        for _ in batches:
            yield pa.record_batch({"version": [found]})

    asked, answered, taken = (scratch / name for name in ("asked", "answered", "taken"))
    asked.write_parquet(pa.table({"n": [0]}).to_reader())
    try:
        rows = spark.read.schema("n bigint").parquet(*(file.url for file in asked.parquet_files()))
        rows.mapInArrow(installed, "version string").write.parquet(answered.url)
    except (PySparkException, Py4JError) as error:
        if is_unreachable(error):
            raise
        if "Python" in type(error).__name__ or "PythonException" in str(error):
            raise SetupError(
                f"Spark's executors cannot run Python: {condition_of(error)}. Install phevec in their Python."
            ) from None
        raise SetupError(f"Spark cannot use the warehouse {warehouse}: {condition_of(error)}. {_SHARE}") from None
    versions = []
    try:
        for file in answered.parquet_files():
            file.move(taken)
            versions += pq.read_table(pa.BufferReader(taken.read()))["version"].to_pylist()
    except OSError:
        raise SetupError(
            f"This user may not read and move the files that Spark writes in {warehouse}. {_SHARE}"
        ) from None
    if not versions:
        raise SetupError(f"What Spark writes to {warehouse} does not appear there on this machine. {_SHARE}")
    if versions[0] != __version__:
        raise SetupError(
            f"The Python of Spark's executors has {'no phevec' if versions[0] == 'no' else f'phevec {versions[0]}'}, "
            f"and this one has phevec {__version__}. Install the same there, and name that Python in the workers' "
            "PYSPARK_PYTHON."
        )
