"""From what a user typed to a study's question, and back from the warehouse's record of it."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from phevec.analytics.evaluation.comparison.compare import ALL_BASELINES
from phevec.analytics.evaluation.kept_probes import latest_probes
from phevec.analytics.evaluation.settings import Question, StudySettings
from phevec.analytics.evaluation.tasks.catalogue import form_named, is_study, task_forms
from phevec.analytics.evaluation.tasks.cohort_study import question_of
from phevec.analytics.evaluation.tasks.outcome import Outcome
from phevec.analytics.settings import AnalyticsSettings
from phevec.errors import SettingsError
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.embeddings import MODEL
from phevec.warehouse.tables.evaluation import EVALUATION_RESULT

MAX_OUTCOMES, MAX_HORIZONS, MAX_DAYS = 20, 10, 36_525
QUESTION_OPTIONS = Question.model_fields.keys() - {"name"}
_DEFAULT_DAYS = (365,)


class RecordedStudy(NamedTuple):
    question: Question
    models: list[str]
    """The model_ids of its latest run, baselines last."""


def require_study_name(name: str) -> None:
    if name.lower() in (*task_forms(), "similarity"):
        raise SettingsError(f"{name} is a task of `phevec evaluate`. Give the study another name.")
    form_named(name)


def recorded_study(job: Publication, name: str) -> RecordedStudy | None:
    if not job.warehouse.has(EVALUATION_RESULT):
        return None
    rows = job.db.sql(
        """SELECT DISTINCT model_id, method, is_baseline, settings FROM {evaluation_result} WHERE task = {name}
        QUALIFY analysis_id = max(analysis_id) OVER ()""",
        name=name,
    ).fetchall()
    if not rows or "question" not in (settings := json.loads(rows[0][-1])):
        return None
    ordered = sorted(
        rows, key=lambda row: (ALL_BASELINES.index(row[1]) if row[2] else -1, job.manifest.is_external(row[0]), row[0])
    )
    return RecordedStudy(Question.parse(settings["question"]), [row[0] for row in ordered])


def known_study(job: Publication, registry: Registry, name: str) -> RecordedStudy | None:
    """One that was run here, or else one that came with an imported model."""
    if (recorded := recorded_study(job, name)) or not job.warehouse.has(MODEL):
        return recorded
    for (model_id,) in job.db.sql("SELECT model_id FROM {model} ORDER BY method, version DESC").fetchall():
        probes = (version := registry.find(model_id)) and latest_probes(registry, version, name)
        if probes and isinstance(probes.origin.settings, StudySettings):
            return RecordedStudy(probes.origin.settings.question, [model_id])
    return None


def model_of(job: Publication, registry: Registry, task: str, named: str | None = None, *, default: str) -> LoadedModel:
    """The one `named`, or the `default` one. If only other models were fitted to a study as last asked, the first."""
    if named is None and is_study(task) and (known := known_study(job, registry, task)):
        probes = (champion := registry.find(default)) and latest_probes(registry, champion, task)
        if not (probes and question_of(probes.origin.settings).asks_the_same(known.question)):
            return registry.loaded(known.models[0])
    return registry.loaded(named or default)


def question_from(name: str, given: dict[str, Any], earlier: RecordedStudy | None) -> Question:
    """`given` has the fields of `Question` that the user set. Without a target, they change the earlier question."""
    given = {key: value for key, value in given.items() if value is not None}
    if "target" not in given:
        if earlier is None:
            raise SettingsError(
                f"There is no study called {name} yet. Name its cohort and outcomes, as in "
                f"`phevec study {name} --target 1 --outcome death --days 365`."
            )
        given = earlier.question.model_dump() | given
    listed: dict[str, Any] = {
        key: [given[key]] if isinstance(given[key], str | int) else given[key]
        for key in ("outcomes", "days")
        if key in given
    }
    asked = Question.parse({"outcomes": (), "days": _DEFAULT_DAYS, **given, **listed, "name": name})
    outcomes, days = _distinct(Outcome.parse(text).id for text in asked.outcomes), sorted(set(asked.days))
    if not 1 <= len(outcomes) <= MAX_OUTCOMES:
        raise SettingsError(
            f"Give from 1 to {MAX_OUTCOMES} outcomes, such as --outcome death or --outcome phecode:428."
        )
    if not (1 <= len(days) <= MAX_HORIZONS and days[0] >= 1 and days[-1] <= MAX_DAYS):
        raise SettingsError(f"Give from 1 to {MAX_HORIZONS} horizons with --days, each between 1 and {MAX_DAYS:,}.")
    if not 1 <= asked.start_day <= days[0]:
        raise SettingsError(
            f"--start-day must lie between 1 and the first horizon, {days[0]}. The index date itself is known to the "
            "models, so it cannot be at risk."
        )
    if not (0 <= asked.washout_days <= MAX_DAYS and 0 <= asked.target < 2**31):
        raise SettingsError(f"--washout-days must lie between 0 and {MAX_DAYS:,}, and --target be a cohort's id.")
    return asked.model_copy(update={"outcomes": outcomes, "days": tuple(days)})


def study_settings(site: AnalyticsSettings, question: Question) -> StudySettings:
    own = {"question": question, "min_cell_size": site.min_cell_size, "protocol": "held-out", "few_labels": ()}
    return StudySettings.model_validate(site.evaluate.model_dump() | own)


def _distinct(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))
