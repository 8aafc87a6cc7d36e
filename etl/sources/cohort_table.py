"""Read an OHDSI cohort table, from the CDM or from a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from phevec.errors import InputError
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.reader import open_table
from phevec.etl.sources.source import MALFORMED
from phevec.etl.sources.tables import COHORT


@contextmanager
def open_cohort_table(spark: SparkSession, settings: CdmSettings, file: str | Path | None) -> Iterator[DataFrame]:
    """With no `file`, the CDM's own."""
    if file is not None and "://" not in str(file) and not (file := Path(file).expanduser().resolve()).exists():
        raise InputError(f"There is no file {file} to import.")
    with open_table(spark, settings, COHORT, None if file is None else str(file)) as rows:
        if MALFORMED in rows.columns and (malformed := rows.where(MALFORMED).count()):
            raise InputError(f"{malformed:,} rows of the cohort table have the wrong number of cells. Mend them.")
        yield rows
