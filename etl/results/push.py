"""Write deliveries to a results schema, all or nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from phevec.errors import InputError, PhevecError
from phevec.etl.results.deliveries import Delivery, dimension_of
from phevec.etl.results.failures import step
from phevec.etl.results.loading import load
from phevec.etl.results.pgvector import Pgvector
from phevec.etl.results.schema import ResultsSchema
from phevec.etl.settings import ResultsSettings
from phevec.progress import progress
from phevec.warehouse.database import Database

_ROWS_PER_BATCH, _VECTORS_PER_BATCH = 200_000, 4096


@dataclass(frozen=True)
class Pushed:
    place: str
    rows: dict[str, int]
    """Rows written, by table."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        tables = (f"  {name}: {n:,} rows" for name, n in self.rows.items())
        return "\n".join([f"Wrote to {self.place}. This is patient data.", *tables, *self.notes])


class Push:
    """Without `replace`, a cohort is refused if its rows in the database are not those that phevec last wrote."""

    def __init__(
        self,
        db: Database,
        schema: ResultsSchema,
        settings: ResultsSettings,
        deliveries: Sequence[Delivery],
        *,
        replace: bool = False,
    ) -> None:
        self._db, self._schema, self._settings, self._replace = db, schema, settings, replace
        self._deliveries = [part for one in deliveries for part in ([one] if schema.has_arrays else one.in_long_form())]
        self._with_vectors = [one for one in self._deliveries if one.key and schema.kind == "postgresql"]
        self._pgvector: Pgvector | None = None

    def write(self) -> Pushed:
        schema, unindexed = self._schema, []
        before = set(schema.tables)
        try:
            # DROP INDEX shuts readers out until its commit, so it is not part of the long transaction.
            with schema.transaction(f"Preparing {schema.place}"):
                for delivery in self._deliveries:
                    self._require_own(delivery)
                if self._with_vectors:
                    self._pgvector = Pgvector(schema, self._settings.pgvector)
                    unindexed = [one for one in self._with_vectors if self._pgvector.drop_index(one.table)]
            with schema.transaction(f"Writing to {schema.place}"):
                # Where DDL commits, it must all come before the first changed row.
                tables = [self._provide(delivery) for delivery in self._deliveries]
                rows = {one.table: self._fill(one, table) for one, table in zip(self._deliveries, tables, strict=True)}
        except PhevecError:
            # The first fault is the one to report.
            with suppress(PhevecError):
                self._undo_ddl(sorted(schema.tables.keys() - before))
                self._index(unindexed)
            raise
        self._index(self._with_vectors)
        return Pushed(schema.place, rows, tuple(self._pgvector.notes if self._pgvector else ()))

    def _require_own(self, delivery: Delivery) -> None:
        if self._replace or delivery.table != self._settings.cohort_table.lower():
            return
        for cohort_id in delivery.cohort_ids or ():
            if not self._schema.is_as_pushed(delivery.table, cohort_id):
                raise InputError(
                    f"{self._schema.named(delivery.table)} has a cohort {cohort_id} that phevec did not write, or that "
                    "has changed since. Nothing was written. Store yours under another id, or add --replace."
                )

    def _provide(self, delivery: Delivery) -> sa.Table:
        fields = delivery.rows.limit(0).to_arrow_table().schema
        doing = "Adding missing columns to" if delivery.table in self._schema.tables else "Creating"
        with step(f"{doing} {self._schema.named(delivery.table)}"):
            return self._schema.provide(delivery.table, fields)

    def _fill(self, delivery: Delivery, table: sa.Table) -> int:
        schema, name = self._schema, self._schema.named(delivery.table)
        ((count,),) = delivery.rows.aggregate("count(*)").fetchall()
        replaced = [] if delivery.cohort_ids is None else [table.c.cohort_definition_id.in_(delivery.cohort_ids)]
        with step(f"Deleting the old rows of {name}"):
            # Again, since the tables before it may have taken long.
            self._require_own(delivery)
            schema.connection.execute(table.delete().where(*replaced))
        as_pgvector = False
        if self._pgvector and delivery.key:
            with step(f"Setting the type of the vectors in {name}"):
                as_pgvector = self._pgvector.retype(delivery.table, dimension_of(delivery.rows))
        with step(f"Inserting into {name}"), progress(f"Writing {delivery.table}", count, "rows") as advance:

            def batches() -> Iterator[pa.RecordBatch]:
                for batch in self._db.batches(delivery.rows, _VECTORS_PER_BATCH if delivery.key else _ROWS_PER_BATCH):
                    yield batch
                    advance(len(batch))

            load(schema, table, batches(), as_pgvector)
            # A trigger may drop rows in silence.
            if (found := schema.count(table, *replaced)) != count:
                raise InputError(f"{name} took {found:,} rows of {count:,}, so nothing was written.")
        return count

    def _undo_ddl(self, created: Sequence[str]) -> None:
        for name in created if self._schema.commits_at_ddl else ():
            with self._schema.transaction(f"Dropping {self._schema.named(name)}"):
                self._schema.drop(name)

    def _index(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            assert self._pgvector
            doing = f"The rows are written, but indexing {self._schema.named(delivery.table)}"
            with self._schema.transaction(doing), progress(f"Indexing {delivery.table}"):
                # A search of yearly vectors filters by date, which HNSW does only after it has chosen the nearest.
                self._pgvector.create_indexes(delivery.table, is_searched="year" not in delivery.key)
