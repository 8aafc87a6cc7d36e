"""`phevec push`: write cohorts, embeddings, covariates or subtypes to a database's results schema, all or nothing."""

from collections.abc import Sequence

from phevec.errors import SettingsError
from phevec.etl.results.address import address_of
from phevec.etl.results.covariates import covariate_rows
from phevec.etl.results.deliveries import cohort_rows, embedding_rows, require_nobody_erased, subtype_rows
from phevec.etl.results.push import Push, Pushed
from phevec.etl.results.schema import results_schema
from phevec.jobs.site import SiteLike, load_site
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location
from phevec.warehouse.lock import writer_lock
from phevec.warehouse.store import Warehouse

ARGUMENTS: dict[str, dict] = {
    "--cohort": {"dest": "cohorts", "action": "append", "type": "int", "metavar": "ID", "help": "may be repeated"},
    "--embeddings": {"action": "store_true", "help": "the served model's code, person and yearly vectors"},
    "--covariates": {
        "action": "append",
        "type": "int",
        "metavar": "ID",
        "help": "a cohort's vectors at entry, for PatientLevelPrediction; may be repeated",
    },
    "--subtypes": {"action": "store_true", "help": "each case's subtype"},
    "--replace": {"action": "store_true", "help": "replace a cohort there that phevec did not write"},
}


def push(
    site: SiteLike = "site.toml",
    cohorts: Sequence[int] = (),
    *,
    embeddings: bool = False,
    covariates: Sequence[int] = (),
    subtypes: bool = False,
    replace: bool = False,
) -> Pushed:
    """Write all that is asked for, or nothing. `replace` allows overwriting a cohort that phevec did not write."""
    if not (cohorts or embeddings or covariates or subtypes):
        raise SettingsError("Say what to write: --cohort ID, --embeddings, --covariates ID or --subtypes.")
    site = load_site(site)
    settings, address = site.results, address_of(site.results)
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    # The lock keeps a vacuum from the versions being read, and `forget` from ending before these rows arrive.
    with writer_lock(warehouse.location), warehouse.connect() as db:
        warehouse.manifest = warehouse.read_manifest()
        require_nobody_erased(db, Forgotten.of_site(Location.plain(site.forgotten), warehouse.forgotten_file))
        stored = cohort_rows(db, warehouse, sorted({*cohorts}), settings.cohort_table.lower()) if cohorts else []
        deliveries = [
            *(embedding_rows(db, warehouse) if embeddings else ()),
            *(covariate_rows(db, warehouse, sorted({*covariates}), settings.analysis_id) if covariates else ()),
            *(subtype_rows(db, warehouse) if subtypes else ()),
            # Last, so that a cohort table which others use is locked only briefly.
            *stored,
        ]
        with results_schema(address) as schema:
            return Push(db, schema, settings, deliveries, replace=replace).write()
