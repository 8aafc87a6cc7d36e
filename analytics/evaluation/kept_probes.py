"""The probes that are kept with a model: those of its latest evaluation, and those behind served risks."""

from collections.abc import Sequence

from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.tasks.catalogue import is_study, scored_tasks, scoring_rule, task_that_fits
from phevec.errors import NotReady, SettingsError
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.manifest import Manifest
from phevec.warehouse.results import Result


def latest_probes(registry: Registry, version: ModelVersion, task: str) -> Probes | None:
    return _read(registry, version, Probes.file_name(task))


def keep_as_latest(registry: Registry, version: ModelVersion, probes: Probes) -> None:
    registry.attach(version, Probes.file_name(probes.origin.task), probes.to_bytes())


def kept_probes(registry: Registry, version: ModelVersion, task: str, targets: Sequence[str] = ()) -> Probes:
    """All the model's probes from its latest held-out evaluation on the task. They must include `targets`."""
    scoring_rule(task)  # Refuses a task that gives no risks.
    probes = latest_probes(registry, version, task)
    if probes is None and is_study(task):
        raise SettingsError(
            f"There is no task {task!r}, and {version.model_id} has no study of that name. Choose from "
            f"{', '.join(scored_tasks())}, name its model with --model, or run `{refit(version.model_id, task)}`."
        )
    if probes is None:
        raise NotReady(f"{version.model_id} has no probes for {task} yet. Run `{refit(version.model_id, task)}`.")
    if missing := [target for target in targets if target not in probes.targets]:
        raise SettingsError(
            f"{version.model_id} has no {task} probe for {', '.join(missing)}. The view metric lists the targets that "
            "were scored, and skipped_target says why others were not."
        )
    return probes


def pin(registry: Registry, version: ModelVersion, probes: Probes) -> None:
    """Keep probes that give served risks where no later evaluation replaces them."""
    name = _pinned_name(probes.origin.analysis_id, probes.origin.task)
    if registry.attachment(version, name) is None:
        registry.attach(version, name, probes.to_bytes())


def probes_behind(registry: Registry, version: ModelVersion, risks: Result) -> Probes | None:
    """The pinned probes. Format 1 pinned none, so its risks go on with the latest."""
    task = str(risks.task)
    return _read(registry, version, _pinned_name(str(risks.fitted_by), task)) or latest_probes(registry, version, task)


def probe_of(registry: Registry, version: ModelVersion, manifest: Manifest, task: str, target: str) -> Probes:
    """The probe behind the served risks of one target, or else the latest."""
    for risks in filter(manifest.is_current, manifest.of_kind("risks")):
        is_meant = (risks.model_id, risks.task) == (version.model_id, task) and target in risks.subjects
        if is_meant and (probes := probes_behind(registry, version, risks)) and target in probes.targets:
            return probes.only((target,))
    return kept_probes(registry, version, task, [target]).only((target,))


def refit(model_id: str, task: str) -> str:
    return f"phevec {'study' if is_study(task) else 'evaluate'} {task_that_fits(task).name} --model {model_id}"


def _pinned_name(analysis_id: str, task: str) -> str:
    return f"served/{analysis_id}-{task}.safetensors"


def _read(registry: Registry, version: ModelVersion, name: str) -> Probes | None:
    content = registry.attachment(version, name)
    return None if content is None else Probes.from_bytes(content)
