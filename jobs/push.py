"""`phevec push`: write cohorts, embeddings or subtypes to a database's results schema, all or nothing."""

from collections.abc import Sequence

from phevec.errors import SettingsError
from phevec.etl.results.push import Pushed, push_results
from phevec.jobs.site import SiteLike, load_site
from phevec.spark import session
from phevec.warehouse.lock import writer_lock
from phevec.warehouse.store import Warehouse

ARGUMENTS: dict[str, dict] = {
    "--cohort": {"dest": "cohorts", "action": "append", "type": "int", "metavar": "ID", "help": "may be repeated"},
    "--embeddings": {"action": "store_true", "help": "the served model's code, person and yearly vectors"},
    "--subtypes": {"action": "store_true", "help": "each case's subtype"},
    "--replace": {"action": "store_true", "help": "replace a cohort there that phevec did not write"},
}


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
        return push_results(
            spark, warehouse, site.results, cohorts, embeddings=embeddings, subtypes=subtypes, replace=replace
        )
