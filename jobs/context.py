"""What every command starts from: the site's settings, its warehouse, its models, and the right to publish."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from phevec.jobs.site import SiteLike, load_site
from phevec.progress import progress
from phevec.spark_progress import showing_stages
from phevec.warehouse.store import Warehouse

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from phevec.modeling.serving.registry import LoadedModel, Registry
    from phevec.warehouse.publish import Publication


class Context:
    """MLflow, Spark and DuckDB are each imported on first use, so that a command waits only for what it needs."""

    def __init__(self, site: SiteLike, overrides: Mapping[str, Any] | None = None, *, needs_build: bool = True) -> None:
        self.site = load_site(site, overrides)
        self.warehouse = Warehouse(self.site.warehouse)
        if needs_build:
            self.warehouse.require_build()

    @cached_property
    def registry(self) -> "Registry":
        from phevec.modeling.serving.site_registry import SiteRegistry

        return SiteRegistry(self.site.mlflow, self.warehouse)

    def model(self, reference: str | None = None) -> "LoadedModel":
        """By default the champion of the site's method."""
        return self.registry.loaded(reference or self.site.method)

    @contextmanager
    def spark(self) -> Iterator["SparkSession"]:
        from phevec.spark import session

        with session(self.site.spark) as spark:
            yield spark

    def _has_chosen_spark(self) -> bool:
        from phevec.spark import is_embedded

        return not is_embedded(self.site.spark)

    @contextmanager
    def publishing(self, command: str) -> Iterator["Publication"]:
        """Hold the warehouse's lock. `attach.sql` and the catalog follow each publish, and the index page the job."""
        from phevec.analytics.site_index.update import update_index
        from phevec.query.attach_script import follow_manifest
        from phevec.warehouse.publish import publication

        with ExitStack() as stack:
            stack.enter_context(progress(f"phevec {command}"))
            announced = self.warehouse.manifest

            @cache
            def start_spark() -> "SparkSession":
                stack.enter_context(showing_stages(spark := stack.enter_context(self.spark())))
                return spark

            def announce() -> None:
                nonlocal announced
                if self.warehouse.manifest != announced:
                    follow_manifest(self.warehouse)
                    announced = self.warehouse.manifest
                if database := self.site.spark.catalog_database:
                    from phevec.query.catalog import keep_registered

                    keep_registered(start_spark(), self.warehouse, database)

            job = stack.enter_context(
                publication(self.warehouse, command, start_spark, announce, self._has_chosen_spark)
            )
            before = self.warehouse.manifest
            try:
                yield job
            except Exception:
                if self.warehouse.manifest != before:
                    update_index(job, self.site.min_cell_size)
                raise
            update_index(job, self.site.min_cell_size)
