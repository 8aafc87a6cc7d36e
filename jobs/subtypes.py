"""`phevec subtypes`: find and describe subtypes of a disease."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import functions as F

from phevec.analytics.subtypes import frozen as stored
from phevec.analytics.subtypes.explorer.page import INDEX_COLUMNS, explorer
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.run import Work
from phevec.analytics.subtypes.selection import Request, select
from phevec.analytics.subtypes.summary import Finding
from phevec.errors import InputError, NotReady, SettingsError
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike
from phevec.modeling.model import Model
from phevec.modeling.serving.model_table import result_of, stage_models
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, PERSON_PHECODE
from phevec.warehouse.tables.subtypes import SUBTYPE_RESULT

ARGUMENTS = {
    "phecodes": {"nargs": "*", "metavar": "PHECODE", "help": "a phecode or its name"},
    "--model": {},
    "--cohort": {"type": "int", "metavar": "ID", "help": "use an OHDSI cohort instead of a phecode"},
    "--all": {"dest": "every", "action": "store_true", "help": "every phecode with enough cases"},
    "--assign": {"action": "store_true", "help": "use the stored subtypes instead of fitting new ones"},
    "--figures": {"metavar": "DIR", "help": "also save each figure there as SVG and PNG"},
}

_LISTED = 10


@dataclass(frozen=True)
class Subtyped:
    model_id: str
    findings: dict[str, Finding]
    """By phecode."""
    explorer: Path | str
    """A path, or a URL where the warehouse is in an object store."""
    figures: Path | None
    synthetic: bool

    def __str__(self) -> str:
        lines = [f"Subtypes with {self.model_id}{', on synthetic data' if self.synthetic else ''}:"]
        if len(self.findings) <= _LISTED:
            lines += [str(finding) for finding in self.findings.values()]
        else:
            verdicts = [finding.verdict.outcome for finding in self.findings.values()]
            lines += [f"  {verdict}: {verdicts.count(verdict):,} diseases" for verdict in sorted(set(verdicts))]
        if self.figures:
            lines.append(f"Figures: {self.figures}")
        return "\n".join([*lines, f"Explorer: {self.explorer}"])


def subtypes(
    site: SiteLike = "site.toml",
    phecodes: Sequence[str] = (),
    *,
    model: str | None = None,
    cohort: int | None = None,
    every: bool = False,
    assign: bool = False,
    figures: str | Path | None = None,
) -> Subtyped:
    """Analyse `phecodes`, given by code or name, a cohort, or `every` phecode with enough cases.

    `assign` gives today's cases the subtypes stored with the model. `figures` is a folder for SVG and PNG files.
    """
    request = Request([phecodes] if isinstance(phecodes, str) else list(map(str, phecodes)), cohort, every, assign)
    context = Context(site)
    site, warehouse, registry, (version, loaded) = (
        context.site,
        context.warehouse,
        context.registry,
        context.model(model),
    )
    folder = None if figures is None else _figure_folder(figures)
    with context.publishing("subtypes") as job:
        stage_models(job, registry, {version: loaded})
        work = stage_subtypes(job, site, registry, version, loaded, request, folder)
        job.publish()
        # Only now, so that the mixtures of a job that failed validation replace none.
        for phecode, fitted in work.fitted.items():
            registry.attach(version, f"{stored.FOLDER}/{stored.file_name(phecode)}", fitted.to_bytes())
        page = write_explorer(job, version, site.min_cell_size, first=next(iter(work.findings)))
    return Subtyped(version.model_id, work.findings, page, folder, warehouse.build.synthetic)


def stage_subtypes(
    job: Publication,
    site: Site,
    registry: Registry,
    version: ModelVersion,
    model: Model,
    request: Request,
    figures: Path | None = None,
) -> Work:
    job.require_unedited([PERSON, CODE_EVENT, PERSON_PHECODE])
    result = result_of("subtypes", version, model, job.build)
    available = _stored_phecodes(registry, version) if request.assign and not request.pinned else None
    selection = select(job.read, request, site.subtypes.min_cases, available)
    pinned = json.loads((request.pinned and registry.attachment(version, _pinned_name(request.pinned))) or "{}")
    frozen = {
        code: _load(registry, version, model, code, job.build, pinned.get(code))
        for code in selection.n_cases
        if request.assign
    }
    params = {"model_id": version.model_id, "build_id": job.build.build_id, "job_id": job.job_id}
    with registry.run("subtypes", params | {"assign": request.assign} | site.subtypes.model_dump(mode="json")) as run:
        work = Work(site, job, version, model, selection, frozen, figures, run)
        diseases = tuple(work.stage())
    pin = request.pinned or f"{job.job_id}-{secrets.token_hex(2)}"
    if request.pinned is None:
        # Before they are served, and where no later fit replaces them, so that a refresh finds the same mixtures.
        used = {code: mixture.to_bytes().decode() for code, mixture in (frozen | work.fitted).items()}
        registry.attach(version, _pinned_name(pin), json.dumps(used).encode())
    job.record(result.model_copy(update={"subjects": diseases, "fitted_by": pin}))
    return work


def _pinned_name(pin: str) -> str:
    return f"served/{pin}-subtypes.json"


def _figure_folder(place: str | Path) -> Path:
    folder = Path(place).expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"Figures cannot be saved in {folder}: {error.strerror}. Name another folder.") from None
    return folder


def _stored_phecodes(registry: Registry, version: ModelVersion) -> list[str]:
    names = registry.attachments(version, stored.FOLDER)
    if not names:
        raise NotReady(f"No subtypes are stored with {version.model_id}. Run `phevec subtypes` without --assign first.")
    return sorted(map(stored.phecode_of, names))


def _load(
    registry: Registry, version: ModelVersion, model: Model, phecode: str, build: Build, pinned: str | None
) -> FrozenSubtypes:
    name = f"{stored.FOLDER}/{stored.file_name(phecode)}"
    content = pinned.encode() if pinned else registry.attachment(version, name)
    if content is None:
        raise NotReady(f"No subtypes of {phecode} are stored with {version.model_id}. Run it without --assign first.")
    frozen = FrozenSubtypes.from_bytes(content, phecode, model.encoder.dimension)
    if frozen.phecode_map_hash != build.phecode_map_hash:
        raise InputError(
            f"The subtypes of {phecode} were fitted with another phecode map than this build's. "
            "Run it without --assign to fit them again."
        )
    return frozen


def write_explorer(job: Publication, version: ModelVersion, min_cell_size: int, first: str) -> Path | str:
    warehouse = job.warehouse
    results = warehouse.read(job.spark, SUBTYPE_RESULT).where(F.col("model_id") == version.model_id)
    rows = results.select(*INDEX_COLUMNS).toArrow().to_pylist()
    file = warehouse.reports / f"subtypes-{version.method}-{version.version}.html"
    file.write(explorer(rows, first, version.model_id, warehouse.build, min_cell_size).encode())
    return str(file) if "://" in str(file) else Path(file.path)
