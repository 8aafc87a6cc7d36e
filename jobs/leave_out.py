"""`phevec leave-out`: train without each care site in turn, and validate there."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.tasks.source import Source
from phevec.analytics.multisite import result_files
from phevec.analytics.multisite.destination import require_replaceable_file, require_replaceable_folder
from phevec.analytics.multisite.examination import SiteExamination, completed, tasks_named
from phevec.analytics.multisite.host import Host
from phevec.analytics.multisite.kit import Kit
from phevec.analytics.multisite.result import Result
from phevec.analytics.subtypes.selection import Request, select
from phevec.errors import SettingsError, Unsupported
from phevec.histories import UNKNOWN_TRAIT
from phevec.jobs.context import Context
from phevec.jobs.evaluate import source_of
from phevec.jobs.pool import Pooling, is_pooled_page, pool
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.methods import method_named
from phevec.modeling.training.fitting import fit_model
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.publish import Publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import PERSON

ARGUMENTS = {
    "care_sites": {"nargs": "*", "metavar": "CARE_SITE_ID", "help": "default: each that is large enough"},
    "--method": {"metavar": "METHOD", "help": "default: the site's method"},
    "--subtypes": {"dest": "phecodes", "action": "append", "metavar": "PHECODE", "help": "also replicate its subtypes"},
    "--preset": {},
    "--out": {"required": True, "metavar": "DIR", "help": "the folder for the results"},
    "--task": {
        "dest": "tasks",
        "action": "append",
        "choices": ["onset", "phenotyping", "outcomes"],
        "help": "default: all",
    },
    "--index-date": {},
}

log = logging.getLogger(__name__)

MAX_CARE_SITES = 30


def leave_out(
    site: SiteLike = "site.toml",
    care_sites: Sequence[str | int] = (),
    *,
    out: str | Path,
    method: str | None = None,
    preset: str | None = None,
    tasks: Sequence[str] = (),
    phecodes: Sequence[str] = (),
    index_date: date | None = None,
) -> Pooling:
    """For each care site: fit a model, its probes and the subtypes of `phecodes` on the others, and validate there.

    Each site's results and the pooled page go into `out`. The models are not kept.
    """
    changes = {name: value for name, value in {"method": method, "preset": preset}.items() if value}
    site, tasks, folder = load_site(site, changes), tasks_named(tasks), Path(out).expanduser().resolve()
    if site.method == "demographics":
        raise SettingsError("Every site's demographics are fitted beside the method. Name another method.")
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    require_replaceable_file(folder / "pooled.html", is_pooled_page, "pooled page")
    with Context(site).publishing("leave-out") as job:
        source = source_of(job)
        places = {name: folder / f"care-site-{name}" for name in _chosen(source, site, list(map(str, care_sites)))}
        for place in places.values():
            require_replaceable_folder(place, result_files.is_result)
        phecodes = list(select(job.db, Request(phecodes), 0).n_cases) if phecodes else []
        for name, place in places.items():
            result_files.write(_fold(job, site, name, tasks, phecodes, index_date), place)
    return pool(list(places.values()), out=folder / "pooled.html")


def _fold(
    job: Publication, site: Site, name: str, tasks: Sequence[str], phecodes: Sequence[str], index_date: date | None
) -> Result:
    log.info("Leaving out care site %s", name)
    build, is_left_out = job.warehouse.build, F.col("site") == name
    others = Host(site, f"all but care site {name}", _only(job, ~is_left_out), build)
    left_out = Host(site, f"care site {name}", _only(job, is_left_out), build)
    snapshot = Snapshot(job.scratch_folder())
    snapshot.write(others.source.read)
    method = method_named(site.method)
    corpus = snapshot.corpus(method.reads(site.tokens), site.min_cell_size)
    model = fit_model(method, site.method_settings(site.method), snapshot, corpus, build, MemoryJournal())
    bare = Kit(others.describe(site.method), model, {}, {}, id=f"leave-out-{job.job_id}")
    kit = completed(bare, others, tasks, phecodes, index_date)
    return SiteExamination(kit, left_out, is_internal=False).run(tasks, phecodes, index_date)


def _only(job: Publication, people: Column) -> Source:
    """The warehouse as it would be with these people alone."""
    whole = source_of(job)
    chosen = whole.read(PERSON).where(people)

    def read(table: Table) -> DataFrame:
        rows = whole.read(table)
        return job.scratch(rows.join(chosen, "person_id", "left_semi")) if table.person_column else rows

    return replace(whole, read=cache(read))


def _chosen(source: Source, site: Site, asked: list[str]) -> list[str]:
    fewest = site.multisite.min_site_people
    counted = source.read(PERSON).where(F.col("site") != UNKNOWN_TRAIT).groupBy("site").count()
    large = sorted(row["site"] for row in counted.where(F.col("count") >= fewest).collect())
    if not large or counted.count() < 2:
        raise Unsupported(
            f"Leaving a site out needs two values of person.care_site_id, one of them with {fewest:,} people "
            "(setting multisite.min_site_people)."
        )
    if absent := [name for name in asked if name not in large]:
        raise SettingsError(f"No care site {absent[0]} has {fewest:,} people. The view person has each person's site.")
    chosen = list(dict.fromkeys(asked)) or large
    if len(chosen) > MAX_CARE_SITES:
        raise SettingsError(
            f"That is {len(chosen):,} care sites, each of which costs a training run. The limit is "
            f"{MAX_CARE_SITES}. Name some, or raise the setting multisite.min_site_people."
        )
    return chosen
