"""A CDM in one file: a zip, or a SQLite or DuckDB database. Spark reads it from a temporary folder."""

import re
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from phevec.errors import InputError, SettingsError, SetupError
from phevec.etl.sources.file_names import DATABASE
from phevec.etl.sources.refusal import unreadable
from phevec.etl.sources.tables import CdmTable
from phevec.etl.sources.text_table import column_names
from phevec.spark_conf import is_embedded

_ROWS_AT_ONCE = 100_000
# SQLite has no type for dates. Each way of writing them as a number has a size of its own.
_SQLITE_DATE = """CASE
    WHEN typeof({0}) NOT IN ('integer', 'real') THEN {0}
    WHEN abs({0}) < 200000 THEN date({0} * 86400, 'unixepoch')
    WHEN {0} % 86400 != 0 AND {0} BETWEEN 2300000 AND 2600000 THEN date({0})
    WHEN {0} % 3600 != 0 AND {0} BETWEEN 18000101 AND 22991231 THEN CAST({0} AS integer)
    WHEN abs({0}) > 3e11 OR ({0} % 86400000 = 0 AND {1} > 3e11) THEN date({0} / 1000, 'unixepoch')
    ELSE date({0}, 'unixepoch')
END"""


@contextmanager
def unpacked(
    spark: SparkSession, place: str, setting: str, schema: str | None, wanted: Sequence[CdmTable]
) -> Iterator[str]:
    """A folder with the `wanted` tables of `place`, which is `place` itself unless that is a local file."""
    file = Path(re.sub("^file:(//)?", "", place))
    if not file.is_absolute() or not file.is_file():
        yield place
        return
    if not is_embedded(spark):
        raise SettingsError(
            f"A cluster or a Spark Connect server cannot read the file {file}. "
            f"Name a folder of its tables in {setting}."
        )
    from pyspark import SparkFiles

    # Spark removes its own folder when it stops, so no copy outlives a job that is killed.
    with TemporaryDirectory(dir=SparkFiles.getRootDirectory()) as folder:
        try:
            _unpack(file, Path(folder), setting, schema, wanted)
            yield folder
        except InputError as error:
            raise InputError(str(error).replace(folder, str(file))) from None


def _unpack(file: Path, folder: Path, setting: str, schema: str | None, wanted: Sequence[CdmTable]) -> None:
    try:
        with file.open("rb") as stream:
            magic = stream.read(16)
        if magic.startswith(b"PK"):
            if database := _unzip(file, folder, wanted):
                _unpack(database, folder, setting, schema, wanted)
        elif magic.startswith(b"SQLite format 3"):
            _from_sqlite(file, folder, wanted)
        elif magic[8:12] == b"DUCK":
            _from_duckdb(file, folder, schema, wanted)
        else:
            raise InputError(
                f"{file} is not a zip, SQLite or DuckDB file. Name one in {setting}, or the folder of the tables."
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, sqlite3.Error, PermissionError):
        raise InputError(unreadable(str(file))) from None
    except OSError as error:
        raise SetupError(
            f"{file} could not be unpacked ({error.strerror}). Give spark.local.dir, under [spark.conf], more room."
        ) from None


def _unzip(file: Path, folder: Path, wanted: Sequence[CdmTable]) -> Path | None:
    """Returns the database, where the archive holds one and no table."""
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
        databases = [name for name in names if DATABASE.fullmatch(name)]
        tables = [n for n in names if n not in databases and any(table.name in n.lower() for table in wanted)]
        if len(databases) == 1 and not any(wanted[0].name in name.lower() for name in tables):
            return Path(archive.extract(databases[0], folder / "_database"))
        archive.extractall(folder, tables)
    return None


def _from_sqlite(file: Path, folder: Path, wanted: Sequence[CdmTable]) -> None:
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
        database.text_factory = lambda text: text.decode(errors="replace")
        listed = database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        stored = {name.lower(): _quoted(name) for (name,) in listed}
        for table in (table for table in wanted if table.name in stored):
            source = stored[table.name]
            header = [column[0] for column in database.execute(f"SELECT * FROM {source} LIMIT 0").description]
            names = column_names(header, table.headers, f"table {table.name} of {file}")
            columns = [
                _sqlite_column(database, source, _quoted(column), name, table)
                for column, name in zip(header, names, strict=True)
            ]
            schema = pa.schema([(name, kind) for name, (_, kind) in zip(names, columns, strict=True)])
            rows = database.execute(f"SELECT {', '.join(value for value, _ in columns)} FROM {source}")
            with pq.ParquetWriter(folder / f"{table.name}.parquet", schema) as writer:
                while batch := rows.fetchmany(_ROWS_AT_ONCE):
                    writer.write_batch(pa.record_batch(list(map(list, zip(*batch, strict=True))), schema=schema))


def _sqlite_column(
    database: sqlite3.Connection, source: str, column: str, name: str, table: CdmTable
) -> tuple[str, pa.DataType]:
    """SQL for a column's values, all of one type. SQLite lets each cell have its own."""
    kind = next((field.kind for field in table.fields if name in field.columns), None)
    if kind is None:
        return "NULL", pa.string()
    if kind == "date":
        typical = f"(SELECT avg(abs({column})) FROM {source})"
        return f"CAST({_SQLITE_DATE.format(column, typical)} AS text)", pa.string()
    types = {found for (found,) in database.execute(f"SELECT DISTINCT typeof({column}) FROM {source}")} - {"null"}
    if types in ({"integer"}, {"real"}):
        return column, pa.int64() if types == {"integer"} else pa.float64()
    return f"CAST({column} AS text)", pa.string()


def _from_duckdb(file: Path, folder: Path, schema: str | None, wanted: Sequence[CdmTable]) -> None:
    import duckdb

    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": str(folder / "_spill")}
    try:
        with duckdb.connect(str(file), read_only=True, config=offline) as database:
            query = "SELECT table_catalog, table_schema, table_name FROM information_schema.tables"
            listed = database.sql(query).fetchall()
            for table in wanted:
                found = [
                    ".".join(map(_quoted, row))
                    for row in listed
                    if row[2].lower() == table.name and (schema or row[1]).lower() == row[1].lower()
                ]
                if len(found) > 1:
                    raise SettingsError(
                        f"{file} has several tables named {table.name}: {', '.join(sorted(found))}. "
                        "Name the CDM's schema in the setting cdm.jdbc_schema."
                    )
                for source in found:
                    header = database.sql(f"FROM {source}").columns
                    names = column_names(header, table.headers, f"table {table.name} of {file}")
                    # Spark cannot read every type of DuckDB's, even in a column that it does not select.
                    columns = ", ".join(
                        f"{_quoted(column) if name in table.columns else 'NULL::text'} AS {_quoted(name)}"
                        for column, name in zip(header, names, strict=True)
                    )
                    database.sql(f"SELECT {columns} FROM {source}").write_parquet(str(folder / f"{table.name}.parquet"))
    except duckdb.Error:
        raise InputError(f"{unreadable(str(file))} Close any program that is writing to it.") from None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
