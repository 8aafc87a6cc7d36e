"""The tables that a task reads: the warehouse's own, or the same with some filtered or recoded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from phevec.warehouse import known
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.recording import Recording, diagnoses
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, PERSON_PHECODE, VISIT

if TYPE_CHECKING:
    from phevec.modeling.serving.external import StoredVectors
    from phevec.warehouse.publish import Publication

_DEATHS_WITHIN_LAG = 0.9


@dataclass(frozen=True)
class StudyData:
    db: Database
    as_of: date | None = None
    replaced: Mapping[str, Relation] = field(default_factory=dict)
    """By the name of a table, the rows that are read in its place."""
    external: "tuple[StoredVectors, ...]" = ()
    """The imported vectors among the contenders. A study takes only the rows at which each of them has one."""

    @classmethod
    def of(cls, job: "Publication") -> Self:
        job.require_unedited([PERSON, CODE_EVENT, PERSON_PHECODE])
        return cls(job.db, job.build.as_of)

    def with_tables(self, **tables: Relation) -> Self:
        return replace(self, replaced={**self.replaced, **tables})

    def sql(self, query: str, /, **values: Any) -> Relation:
        """As `Database.sql`, on these tables."""
        return self.db.sql(query, **{**self.replaced, **values})

    def read(self, table: Table) -> Relation:
        return self.replaced[table.name] if table.name in self.replaced else self.db.read(table)

    def known_events(self, rows: Relation) -> Relation:
        return known.known_events(self.db, rows, self.as_of, **self.replaced)

    def histories_at(self, rows: Relation) -> Iterator[pa.RecordBatch]:
        return known.histories_at(self.db, rows, self.as_of, **self.replaced)

    @cached_property
    def diagnoses(self) -> Recording | None:
        return Recording.read(diagnoses(self.db, **self.replaced), "event_date")

    @cached_property
    def visits(self) -> Recording | None:
        return Recording.read(self.read(VISIT), "start_date")

    @cached_property
    def deaths(self) -> Recording | None:
        return Recording.read(self.read(PERSON), "death_date")

    @cached_property
    def death_lag(self) -> int:
        """For how many days after their observation everyone is still followed for death.

        It is 0 where periods run until death. Where they end at the last contact, later deaths must count, and
        counting them without following the living for as long would overstate the risk.
        """
        [(lag,)] = self.sql(
            """SELECT quantile_disc(greatest(death_date - last_day, 0), {share}) FROM {person}
            JOIN (SELECT person_id, max(end_date) AS last_day FROM {observation_period} GROUP BY ALL) USING (person_id)
            WHERE death_date IS NOT NULL""",
            share=_DEATHS_WITHIN_LAG,
        ).fetchall()
        return int(lag or 0)
