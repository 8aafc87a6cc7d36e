"""`phevec export-meds`: write the build and its studies' labels as a MEDS dataset, which is patient data."""

from collections.abc import Sequence
from pathlib import Path

from phevec.analytics.multisite.output import output_folder, replacing
from phevec.errors import SettingsError
from phevec.etl.meds.export import ExportedMeds, is_export, write_dataset
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.warehouse.erasure import share_forgotten
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, VISIT
from phevec.warehouse.tables.evaluation import EVALUATION_RESULT

ARGUMENTS: dict[str, dict] = {
    "directory": {"metavar": "DIR", "help": "a new or empty folder, or an earlier export"},
    "--study": {
        "dest": "studies",
        "action": "append",
        "metavar": "NAME",
        "help": "whose labels; default: every study's",
    },
}


def export_meds(site: SiteLike, directory: str | Path, *, studies: Sequence[str] | str | None = None) -> ExportedMeds:
    """Write events, code metadata, splits and the labels of `studies`, or of all. The folder is whole or as it was."""
    context = Context(site)
    site = context.site
    if "://" in str(directory):
        raise SettingsError("A MEDS dataset is written to a disk. Name a folder, and copy it from there.")
    for place in map(Path, (site.cdm.location, site.warehouse)):
        if place.is_absolute() and Path(directory).expanduser().resolve().is_relative_to(place.resolve()):
            raise SettingsError(f"{directory} lies in {place}, which this site reads. Name another folder.")
    folder = output_folder(directory, is_export)
    with context.publishing("export-meds") as job:
        job.require_unedited([PERSON, CODE_EVENT, VISIT, OBSERVATION_PERIOD])
        labels, notes = {}, []
        if studies or (studies is None and job.warehouse.has(EVALUATION_RESULT)):
            from phevec.analytics.evaluation.studies.labels import study_labels

            found = study_labels(job, site, [studies] if isinstance(studies, str) else studies)
            labels, notes = found.rows, found.notes
        with replacing(folder) as draft:
            counts = write_dataset(job.db, job.build, share_forgotten(site, job.warehouse), labels, draft)
            # Somebody may have put a file there meanwhile.
            output_folder(folder, is_export)
    return ExportedMeds(folder, *counts, tuple(notes))
