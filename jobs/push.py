"""`phevec push`: write cohorts, embeddings or subtypes to a database's results schema, all or nothing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession

from phevec.errors import NotReady, SettingsError
from phevec.etl.results import Results
from phevec.jobs.site import SiteLike, load_site
from phevec.query.library import names_used
from phevec.query.on_spark import create_temporary
from phevec.spark import session
from phevec.warehouse.lock import writer_lock
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION

ARGUMENTS = {
    "--cohort": {"dest": "cohorts", "action": "append", "type": "int", "metavar": "ID", "help": "may be repeated"},
    "--embeddings": {"action": "store_true", "help": "the served model's code, person and yearly vectors"},
    "--subtypes": {"action": "store_true", "help": "each case's subtype"},
    "--replace": {"action": "store_true", "help": "replace a cohort there that phevec did not write"},
}

_EMBEDDING_VIEWS = ("person_embedding", "person_year_embedding", "code_embedding")


@dataclass(frozen=True)
class Pushed:
    place: str
    rows: dict[str, int]
    """Rows written, by table."""

    def __str__(self) -> str:
        return "\n".join([f"Wrote to {self.place}:", *(f"  {name}: {n:,} rows" for name, n in self.rows.items())])


def push(
    site: SiteLike = "site.toml",
    cohorts: Sequence[int] = (),
    *,
    embeddings: bool = False,
    subtypes: bool = False,
    replace: bool = False,
) -> Pushed:
    """Write all that is asked for, or nothing. `replace` allows overwriting a cohort that phevec did not write."""
    if not (cohorts or embeddings or subtypes):
        raise SettingsError("Say what to write: --cohort ID, --embeddings or --subtypes.")
    site = load_site(site)
    site.results.address()
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    # The lock keeps a vacuum from the versions being read, and a second push from the staging tables.
    with session(site.spark) as spark, writer_lock(warehouse.location):
        warehouse.manifest = warehouse.read_manifest()
        results = Results(spark, site.results, hashlib.sha256(warehouse.location.url.encode()).hexdigest()[:8])
        if cohorts:
            intervals = warehouse.read(spark, COHORT)
            stored = {row[0] for row in intervals.select("cohort_definition_id").distinct().collect()}
            if missing := sorted(set(cohorts) - stored):
                raise NotReady(f"There is no cohort {', '.join(map(str, missing))}. Store it with `phevec cohort`.")
            results.add_cohorts(
                sorted(set(cohorts)), intervals, warehouse.read(spark, COHORT_DEFINITION), replace=replace
            )
        if embeddings:
            vectors = {name: _view(spark, warehouse, name) for name in _EMBEDDING_VIEWS}
            if vectors["person_embedding"].isEmpty():
                raise NotReady("The view person_embedding is empty. Run `phevec embed` with a method that is dense.")
            for name, rows in vectors.items():
                results.add_table(name, rows)
        if subtypes:
            # Few databases have arrays.
            assignments = _view(spark, warehouse, "subtype_assignment").drop("probabilities")
            if assignments.isEmpty():
                raise NotReady("The view subtype_assignment is empty. Run `phevec subtypes` first.")
            results.add_table("subtype_assignment", assignments)
        return Pushed(results.place, results.write())


def _view(spark: SparkSession, warehouse: Warehouse, name: str) -> DataFrame:
    create_temporary(spark, warehouse, names_used(name))
    return spark.table(name)
