"""`phevec import`: register a kit's model here, and write its vectors."""

from pathlib import Path

import phevec
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.registration import Imported, register_kit
from phevec.analytics.multisite.kits.studies import Pairs
from phevec.analytics.multisite.kits.study_import import Renames, StudyImport
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.etl.phecodes.kit_map import require_kit_map
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike, load_site

ARGUMENTS: dict[str, dict] = {
    "kit": {"metavar": "KIT"},
    "--cohort": {
        "dest": "cohorts",
        "action": "append",
        "type": "pair",
        "metavar": "THEIRS=OURS",
        "help": "the local cohort that stands for one of a study's, such as 1=7",
    },
    "--rename": {
        "dest": "renames",
        "action": "append",
        "type": "pair",
        "metavar": "STUDY=NAME",
        "help": "this site's name for one of the kit's studies",
    },
}


def import_kit(
    site: SiteLike = "site.toml", kit: str | Path = "kit.zip", *, cohorts: Pairs = (), renames: Renames = ()
) -> Imported:
    """Register a kit's model with its probes and subtypes, once however often this is run, and embed with it.

    A study comes too if `cohorts` maps the id of each of its cohorts to that of a local one.
    """
    site, opened = load_site(site), Kit.open(kit)
    studies = StudyImport(opened, cohorts, renames)
    if unbuilt := require_kit_map(site, opened.description.phecodes, opened.description.phecode_map_hash):
        opened.require_events(site.cdm, ())
        phevec.build(unbuilt)
    context = Context(site)
    with context.publishing("import") as job:
        here = ValidationSite.of(job, site, site.cdm)
        studies.cohorts.require_members(here.data)
        version = register_kit(opened, here, context.registry)
        studies.run(job, here, context.registry, version)
    embedded = phevec.embed(site, version.model_id)
    return Imported(str(opened.id), version.model_id, embedded, tuple(studies.imported), tuple(studies.notes))
