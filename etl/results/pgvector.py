"""pgvector's columns and indexes, for the tables of embeddings on PostgreSQL."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from phevec.errors import InputError
from phevec.etl.results.deliveries import VECTOR
from phevec.etl.results.schema import ResultsSchema

_MOST_STORED, _MOST_INDEXED = 16_000, 2_000
# A statement that waits for a table's lock makes every later reader wait too.
_WAIT_BRIEFLY = "SET LOCAL lock_timeout = '60s'"
_NOT_OURS_TO_ALTER = ("0A000", "42501", "42804")
"""A view reads the column, another user owns the table, or somebody's index needs the present type."""
_EXTENSION = """
    SELECT quote_ident(nspname) FROM pg_extension JOIN pg_namespace AS home ON home.oid = extnamespace
    WHERE extname = 'vector' AND has_schema_privilege(home.oid, 'USAGE')"""
_COLUMN = """
    SELECT typname = 'vector' AS is_vector, atttypmod AS dimension, pg_has_role(relowner, 'USAGE') AS is_ours
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid JOIN pg_class ON pg_class.oid = attrelid
    WHERE attrelid = to_regclass(:table) AND attname = :column"""


class Pgvector:
    """Without the extension, or unless it `is_wanted`, the columns are arrays."""

    def __init__(self, schema: ResultsSchema, is_wanted: bool) -> None:
        self._schema, self._run = schema, schema.connection.exec_driver_sql
        self._home = self._run(_EXTENSION).scalar() if is_wanted else None
        self.notes: list[str] = []
        offered = "SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'"
        if is_wanted and not self._home and self._run(offered).scalar():
            self.notes.append(
                "The vectors are arrays. For pgvector's type and index, have CREATE EXTENSION vector run in this "
                "database, with USAGE on its schema for this user, and push again."
            )

    def drop_index(self, name: str) -> bool:
        """Whether there was one. Building it afresh is many times quicker than inserting into it."""
        index = self._quoted(f"{name}_hnsw")
        exists = self._schema.connection.scalar(sa.text("SELECT to_regclass(:index) IS NOT NULL"), {"index": index})
        if not (exists and (column := self._column(name)) and column.is_ours):
            return False
        self._run(_WAIT_BRIEFLY)
        self._run(f"DROP INDEX {index}")
        return True

    def retype(self, name: str, dimension: int | None) -> bool:
        """Give the column of an emptied table the type that it should have. Whether that is now `vector`."""
        column = self._column(name)
        if dimension is None:
            return column.is_vector
        as_vector = bool(self._home) and dimension <= _MOST_STORED
        if column.is_vector == as_vector and (not as_vector or column.dimension == dimension):
            return as_vector
        wanted = f"{self._home}.vector({dimension})" if as_vector else "real[]"
        try:
            with self._schema.connection.begin_nested():
                self._run(_WAIT_BRIEFLY)
                self._run(f"ALTER TABLE {self._quoted(name)} ALTER COLUMN {VECTOR} TYPE {wanted} USING NULL")
        except DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) not in _NOT_OURS_TO_ALTER:
                raise
        else:
            return as_vector
        why = (
            f"{self._schema.named(name)}.{VECTOR} cannot become {wanted}, because a view or an index depends on it, "
            "or another user owns the table. Remove that, and push again."
        )
        if column.is_vector and column.dimension not in (dimension, -1):
            raise InputError(why)
        self.notes.append(why)
        return column.is_vector

    def create_indexes(self, name: str, is_searched: bool) -> None:
        column, table = self._column(name), self._quoted(name)
        if not (self._home and column and column.is_vector and column.is_ours):
            return
        if "person_id" in self._schema.table(name).c:
            self._run(f"CREATE INDEX IF NOT EXISTS {name}_person ON {table} (person_id)")
        if is_searched and column.dimension > _MOST_INDEXED:
            self.notes.append(f"{name} has no index of its vectors: pgvector's takes {_MOST_INDEXED:,} dimensions.")
        elif is_searched and column.dimension > 0:
            by_cosine = f"{VECTOR} {self._home}.vector_cosine_ops"
            self._run(f"CREATE INDEX IF NOT EXISTS {name}_hnsw ON {table} USING hnsw ({by_cosine})")

    def _column(self, name: str) -> Any:
        return self._schema.connection.execute(
            sa.text(_COLUMN), {"table": self._quoted(name), "column": VECTOR}
        ).first()

    def _quoted(self, name: str) -> str:
        spelled = self._schema.tables.get(name, name)
        return self._schema.quoted(sa.Table(spelled, sa.MetaData(), schema=self._schema.spelled))
