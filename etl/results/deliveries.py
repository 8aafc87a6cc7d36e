"""The rows that a push takes from the warehouse, table by table."""

from collections.abc import Sequence
from dataclasses import dataclass

from phevec.errors import NotReady
from phevec.etl.results.schema import ledger_of
from phevec.query.in_process import translate
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.cohorts import COHORT

VECTOR = "embedding"


@dataclass(frozen=True)
class Delivery:
    table: str
    rows: Relation
    cohort_ids: Sequence[int] | None = None
    """The cohorts that the rows replace, or None if they replace all rows."""
    key: Sequence[str] = ()
    """Of a table with vectors, the columns that name one."""

    def in_long_form(self) -> list["Delivery"]:
        """The other columns keep their table, and the numbers get one of their own, a row each."""
        if not self.key:
            return [self]
        numbers = f"generate_subscripts({VECTOR}, 1)::INTEGER AS dimension, unnest({VECTOR}) AS value"
        return [
            Delivery(self.table, self.rows.select(f"* EXCLUDE ({VECTOR})")),
            Delivery(f"{self.table}_value", self.rows.select(f"{', '.join(self.key)}, {numbers}")),
        ]


def cohort_rows(db: Database, warehouse: Warehouse, ids: Sequence[int], table: str) -> list[Delivery]:
    require_cohorts(db, warehouse, ids)
    intervals = db.sql("FROM {cohort} WHERE list_contains({ids}, cohort_definition_id)", ids=ids)
    ledger = db.sql(
        """SELECT
          cohort_definition_id, cohort_definition_name, origin, created_at, build_id, served_model_id, n_intervals
        FROM {cohort_definition}
        JOIN (SELECT cohort_definition_id, count(*) AS n_intervals FROM {intervals} GROUP BY ALL)
          USING (cohort_definition_id)""",
        intervals=intervals,
    )
    return [Delivery(table, intervals, ids), Delivery(ledger_of(table), ledger, ids)]


def embedding_rows(db: Database, warehouse: Warehouse) -> list[Delivery]:
    views = {
        name: view(db, warehouse, name) for name in ("person_embedding", "person_year_embedding", "code_embedding")
    }
    if is_empty(views["person_embedding"]):
        raise NotReady("The view person_embedding is empty. Run `phevec embed` with a method that is dense.")
    return [
        Delivery(f"phevec_{name}", rows, key=[column for column in TABLES[name].key if column != "model_id"])
        for name, rows in views.items()
    ]


def subtype_rows(db: Database, warehouse: Warehouse) -> list[Delivery]:
    # Few databases have arrays.
    assignments = view(db, warehouse, "subtype_assignment").select("* EXCLUDE (probabilities)")
    if is_empty(assignments):
        raise NotReady("The view subtype_assignment is empty. Run `phevec subtypes` first.")
    return [Delivery("phevec_subtype_assignment", assignments)]


def require_cohorts(db: Database, warehouse: Warehouse, ids: Sequence[int]) -> None:
    stored = db.sql("SELECT DISTINCT cohort_definition_id FROM {cohort}").fetchall() if warehouse.has(COHORT) else []
    if missing := sorted(set(ids) - {number for (number,) in stored}):
        raise NotReady(f"There is no cohort {', '.join(map(str, missing))}. Store it with `phevec cohort`.")


def require_nobody_erased(db: Database, forgotten: Forgotten) -> None:
    """A restored backup, a site's second warehouse and an interrupted `forget` may each still hold them."""
    for batch in db.batches(db.sql("SELECT person_id FROM {person}")) if forgotten.digests else ():
        if any(map(forgotten.has, batch["person_id"].to_pylist())):
            raise NotReady(
                "This warehouse still holds people whom the site has erased, so nothing was written. "
                "Run `phevec refresh`, or `phevec forget` with their ids, and push again."
            )


def view(db: Database, warehouse: Warehouse, name: str) -> Relation:
    return translate(db, warehouse, f"SELECT * FROM {name}", {}).relation()


def is_empty(rows: Relation) -> bool:
    return not rows.select("1").limit(1).fetchall()


def dimension_of(rows: Relation) -> int | None:
    return next((length for (length,) in rows.select(f"len({VECTOR})").limit(1).fetchall()), None)
