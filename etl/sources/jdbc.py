"""A CDM in a relational database, read in ranges of person_id. Only SELECT is ever sent."""

from collections import defaultdict
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import types as T

from phevec.errors import SettingsError
from phevec.etl.settings import PASSWORD_VARIABLE, CdmSettings
from phevec.etl.sources.jdbc_database import JdbcDatabase
from phevec.etl.sources.source import TablePart, named_part
from phevec.etl.sources.tables import COHORT, TABLES, CdmTable

_FETCH_ROWS = 10_000


class JdbcSource:
    def __init__(self, spark: SparkSession, url: str, schema: str | None, settings: CdmSettings) -> None:
        self._database = JdbcDatabase(spark, url, "cdm", settings.jdbc_user, PASSWORD_VARIABLE, settings.jdbc_driver)
        self.place = self._database.place
        self._spark = spark
        self._schema = schema
        self._partitions = settings.jdbc_partitions
        with self._database.explained(f"Reading {self.place}"):
            self._tables = self._list_tables()
        if schema:
            self.place += f", schema {schema}"

    def read(self, table: CdmTable) -> list[TablePart]:
        found = self._tables.get(table.name)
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
            frame = self._load(dbtable=name)
            for column in frame.schema:
                if column.name.lower() == "person_id" and isinstance(column.dataType, T.IntegralType | T.DecimalType):
                    frame = self._load(dbtable=name, **self._ranges(name, column.name))
        return [named_part(frame, table, place)]

    def _ranges(self, table: str, column: str) -> dict[str, str]:
        key = self._database.quoted(column)
        lowest, highest = self._load(query=f"SELECT MIN({key}) AS lowest, MAX({key}) AS highest FROM {table}").first()
        if lowest is None:
            return {}
        # The bounds only spread the work: the first and last ranges are open, and the first takes nulls.
        return {
            "partitionColumn": column,
            "lowerBound": str(max(int(lowest), -(2**63))),
            "upperBound": str(min(int(highest), 2**63 - 1)),
            "numPartitions": str(self._partitions),
        }

    def _load(self, **options: str) -> Any:
        # Read as an instant, a timestamp without a zone would move by the offset of the JVM's zone.
        reader = self._spark.read.format("jdbc").options(fetchsize=_FETCH_ROWS, preferTimestampNTZ=True)
        return reader.options(**self._database.options, **options).load()

    def _list_tables(self) -> dict[str, list[tuple[str, str]]]:
        """The schemas and spellings in which the database has each CDM table."""
        wanted = {table.name for table in (*TABLES, COHORT)}
        tables = defaultdict(list)
        with self._database.connection() as connection:
            metadata = connection.getMetaData()
            rows = metadata.getTables(connection.getCatalog(), None, "%", None)
            while rows.next():
                if (name := rows.getString("TABLE_NAME")).lower() in wanted:
                    schema = rows.getString("TABLE_SCHEM") or ""
                    if self._schema is None or schema.lower() == self._schema.lower():
                        tables[name.lower()].append((schema, name))
        return tables
