"""A CDM in a relational database, read in ranges of person_id. Only SELECT is ever sent."""

from pyspark.sql import SparkSession
from pyspark.sql import types as T

from phevec.errors import SettingsError
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.jdbc_database import JdbcDatabase
from phevec.etl.sources.source import TablePart, named_part
from phevec.etl.sources.tables import COHORT, TABLES, CdmTable


class JdbcSource:
    def __init__(self, spark: SparkSession, url: str, schema: str | None, settings: CdmSettings) -> None:
        self._database = JdbcDatabase(spark, url, settings)
        self.place = self._database.place
        self._partitions = settings.jdbc_partitions
        with self._database.explained(f"Reading {self.place}"):
            self._tables = self._database.find([table.name for table in (*TABLES, COHORT)], schema)
        if schema:
            self.place += f", schema {schema}"

    def read(self, table: CdmTable) -> list[TablePart]:
        found = [(schema, name) for schema, name in self._tables if name.lower() == table.name]
        if not found:
            return []
        if len(found) > 1:
            raise SettingsError(
                f"{self.place} has several tables named {table.name}: {', '.join(sorted(map('.'.join, found)))}. "
                "Name the CDM's schema in the setting cdm.jdbc_schema."
            )
        name = ".".join(self._database.quoted(part) for part in found[0] if part)
        place = f"table {table.name} of {self.place}"
        with self._database.explained(f"Reading {place}"):
            frame = self._database.load(dbtable=name)
            for column in frame.schema:
                if column.name.lower() == "person_id" and isinstance(column.dataType, T.IntegralType | T.DecimalType):
                    frame = self._database.load(dbtable=name, **self._ranges(name, column.name))
            return [named_part(frame, table, place)]

    def _ranges(self, table: str, column: str) -> dict[str, str]:
        key = self._database.quoted(column)
        query = f"SELECT MIN({key}) AS lowest, MAX({key}) AS highest FROM {table}"
        [(lowest, highest)] = self._database.load(query=query).collect()
        if lowest is None:
            return {}
        # The bounds only spread the work: the first and last ranges are open, and the first takes nulls.
        return {
            "partitionColumn": column,
            "lowerBound": str(max(int(lowest), -(2**63))),
            "upperBound": str(min(int(highest), 2**63 - 1)),
            "numPartitions": str(self._partitions),
        }
