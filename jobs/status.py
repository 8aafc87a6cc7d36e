"""`phevec status`: show builds, models, freshness and the last failure."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from phevec.errors import SetupError
from phevec.etl.phecodes.site_map import map_notice
from phevec.failures import explain
from phevec.jobs.cli.job_log import records
from phevec.jobs.cli.status_report import Status
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.methods import METHODS
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.manifest import Manifest
from phevec.warehouse.out_of_date import entry_vectors_notice, out_of_date
from phevec.warehouse.store import Warehouse

IS_RECORDED = False
_JOBS_SHOWN = 5


def status(site: SiteLike = "site.toml") -> Status:
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    manifest, index = warehouse.manifest, warehouse.index_page.for_user if warehouse.index_page.exists() else None
    age = None if manifest.build is None else (datetime.now(UTC) - manifest.build.started).total_seconds() / 3600
    jobs = records(site.job_log)
    failure = next((job for job in reversed(jobs) if job.failed), None)
    try:
        models, fault = _registered(site), None
    except (SetupError, ModuleNotFoundError) as error:
        models, fault = (), explain(error)[1]
    recent, notes = tuple(jobs[-_JOBS_SHOWN:]), tuple(_notes(site, manifest))
    return Status(manifest, age, models, fault, recent, failure, out_of_date(manifest), notes, index)


def _notes(site: Site, manifest: Manifest) -> Iterator[str]:
    if manifest.build and manifest.build.split.as_set != site.split:
        yield (
            "The [split] settings are not those of the build. Put them back, or draw the new split with "
            "`phevec build`, `phevec train` and `phevec promote`."
        )
    yield from filter(None, [map_notice(site, manifest.build), entry_vectors_notice(manifest)])


def _registered(site: Site) -> tuple[ModelVersion, ...]:
    if site.mlflow.tracking_uri is None and not Path(site.mlflow.folder).exists():
        return ()
    registry = Registry(site.mlflow)
    return tuple(version for method in METHODS for version in registry.versions(method))
