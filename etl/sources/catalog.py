"""A CDM as a `database` or `catalog.schema` of Spark's catalog: Hive, Glue, Unity or any other."""

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from phevec.errors import InputError
from phevec.etl.sources.source import TablePart, named_part
from phevec.etl.sources.tables import CdmTable
from phevec.warehouse.table import database_name

SCHEME = "catalog://"


class CatalogSource:
    def __init__(self, spark: SparkSession, place: str, setting: str) -> None:
        self.place = place
        self._spark = spark
        self._database = database_name(place.removeprefix(SCHEME).strip("/"))
        try:
            listed = spark.sql(f"SHOW TABLES IN {self._database}").collect()
        except AnalysisException:
            raise InputError(
                f"Spark's catalog has no database {place.removeprefix(SCHEME)} that this user may see. Correct the "
                f"setting {setting}, or point the session at your metastore under [spark.conf]."
            ) from None
        self._tables = {row.tableName.lower(): row.tableName for row in listed if not row.isTemporary}

    def read(self, table: CdmTable) -> list[TablePart]:
        if table.name not in self._tables:
            return []
        frame = self._spark.table(f"{self._database}.`{self._tables[table.name]}`")
        return [named_part(frame, table, f"{self.place}.{table.name}")]
