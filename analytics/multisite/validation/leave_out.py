"""Internal-external validation: fit everything without one care site, and validate there as a partner would."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from phevec.analytics.evaluation.studies.question import known_study
from phevec.analytics.evaluation.tasks.catalogue import STUDY_NAME, is_study
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.studies import LocalCohorts, describe_cohorts
from phevec.analytics.multisite.results.site_result import SiteResult
from phevec.analytics.multisite.validation.run import KitValidation, ValidationPlan, kit_tasks
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.errors import SettingsError, Unsupported
from phevec.histories import UNKNOWN_TRAIT
from phevec.modeling.methods import method_named
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.fitting import fit_model
from phevec.modeling.training.forecast import Forecast
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.database import constant
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.build import PERSON

log = logging.getLogger(__name__)

MAX_CARE_SITES = 30


def care_sites_to_leave_out(whole: ValidationSite, asked: list[str]) -> list[str]:
    """Those asked for, or else each that is large enough."""
    if whole.settings.method == "demographics":
        raise SettingsError("Every site's demographics are fitted beside the method. Name another method.")
    fewest = whole.settings.multisite.min_site_people
    sizes = whole.data.read(PERSON).filter(f"site <> {constant(UNKNOWN_TRAIT)}").aggregate("site, count(*) AS n")
    large = sorted(name for name, _ in sizes.filter(f"n >= {fewest}").fetchall())
    if not large or len(sizes) < 2:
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


def leave_out_plan(
    job: Publication, registry: Registry, whole: ValidationSite, names: Sequence[str], index_date: date | None
) -> ValidationPlan:
    """`names` are of tasks, or of this site's studies. A fold tests across care sites, and not across time."""
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    found = {
        name: known_study(job, registry, name) for name in names if is_study(name) and re.fullmatch(STUDY_NAME, name)
    }
    studies = {name: study.question.model_copy(update={"test_after": None}) for name, study in found.items() if study}
    cohorts = describe_cohorts(whole.data, (number for question in studies.values() for number in question.cohorts))
    return ValidationPlan(kit_tasks(names, studies), (), index_date, list(studies.values()), LocalCohorts.own(cohorts))


def validate_left_out(job: Publication, whole: ValidationSite, care_site: str, plan: ValidationPlan) -> SiteResult:
    log.info("Leaving out care site %s", care_site)
    others = _subset(whole, f"all but care site {care_site}", f"site <> {constant(care_site)}")
    left_out = _subset(whole, f"care site {care_site}", f"site = {constant(care_site)}")
    settings, snapshot = whole.settings, Snapshot.of(job.warehouse, whole.settings.method, job.scratch_folder())
    snapshot.write(job, others.data.read(PERSON))
    method = method_named(settings.method)
    corpus = snapshot.corpus(method.reads(settings.tokens), settings.min_cell_size)
    journal = MemoryJournal(forecast=Forecast(method.name, settings.preset))
    model = fit_model(method, settings.method_settings(method.name), snapshot, corpus, whole.build, journal)
    bare = Kit(others.describe_kit(method.name), model, {}, {}, id=f"leave-out-{job.job_id}")
    internal = KitValidation(bare, others, is_internal=True)
    kit = replace(bare, reference=internal.run(plan), probes=internal.probes, subtypes=internal.subtypes)
    return KitValidation(kit, left_out, is_internal=False).run(plan)


def _subset(whole: ValidationSite, name: str, condition: str) -> ValidationSite:
    """The site as it would be with only the people who meet `condition`."""
    data, people = whole.data, whole.data.read(PERSON).filter(condition)
    tables = {
        table.name: data.sql("FROM {rows} SEMI JOIN {people} USING (person_id)", rows=data.read(table), people=people)
        for table in TABLES.values()
        if table.job == "build" and table.person_column
    }
    return replace(whole, name=name, data=data.with_tables(**tables))
