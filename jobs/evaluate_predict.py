"""`phevec predict`: write everyone's risks, from the probes that `evaluate` kept with a model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.comparison.compare import DEMOGRAPHICS
from phevec.analytics.probes.frozen import Probes
from phevec.analytics.tasks.index_date import Coverage
from phevec.analytics.tasks.population import events_up_to
from phevec.analytics.tasks.to_score import SCORED_TASKS, to_score
from phevec.errors import NotReady, SettingsError
from phevec.histories import TRAITS, Histories
from phevec.history_rows import history_rows
from phevec.jobs.evaluate import source_of
from phevec.jobs.opened import open_model
from phevec.jobs.site import SiteLike
from phevec.modeling.model import Model
from phevec.modeling.registry import ModelVersion, Registry
from phevec.modeling.scoring import on_executor, spread
from phevec.spark import session
from phevec.warehouse.publish import publication
from phevec.warehouse.tables.evaluation import PREDICTION

_PEOPLE_PER_BATCH = 1024


@dataclass(frozen=True)
class Predicted:
    model_id: str
    index_date: date
    targets: tuple[str, ...]
    rows: int

    def __str__(self) -> str:
        return (
            f"Wrote {self.rows:,} risks of {len(self.targets):,} targets at {self.index_date}, "
            f"from {self.model_id}, to the view prediction."
        )


def predict(
    site: SiteLike = "site.toml",
    task: str = "onset",
    *,
    model: str | None = None,
    targets: Sequence[str] = (),
    index_date: date | None = None,
) -> Predicted:
    """Score everyone at risk, on the executors. By default: every target that has a probe, at the end of the data."""
    site, warehouse, registry, version, loaded = open_model(site, model)
    probes = kept_probes(registry, version, task, targets)
    if probes.origin.phecode_map_hash != warehouse.build.phecode_map_hash:
        raise NotReady(f"The probes of {version.model_id} are for another phecode map. {_refit(version, task)}")
    with session(site.spark) as spark, publication(spark, warehouse, "predict") as job:
        source = source_of(job)
        coverage = Coverage.read(source)
        index_date = coverage.history_index(index_date) if index_date else coverage.end
        people, ruled_out = to_score(source, task, probes.targets, index_date, probes.origin.settings)
        histories = history_rows(events_up_to(source, index_date), people)
        risks = _score(loaded, probes, histories.join(people.select("person_id", "age", "n_codes"), "person_id"))
        origin = {
            "model_id": version.model_id,
            "build_id": warehouse.build.build_id,
            "analysis_id": probes.origin.analysis_id,
            "task": task,
            "index_date": str(index_date),
        }
        rows = risks.join(ruled_out, ["person_id", "target"], "left_anti")
        rows = rows.withColumns({name: F.lit(value) for name, value in origin.items()})
        replace = {name: [origin[name]] for name in ("model_id", "task", "index_date")}
        count = job.stage(PREDICTION, rows, replace={**replace, "target": probes.targets}).count()
        job.publish()
    return Predicted(version.model_id, index_date, probes.targets, count)


def kept_probes(registry: Registry, version: ModelVersion, task: str, targets: Sequence[str] = ()) -> Probes:
    """The model's probes of these targets, or all, from its latest held-out evaluation on the task."""
    if task not in SCORED_TASKS:
        raise SettingsError(f"There are no risks for the task {task!r}. Choose from {', '.join(SCORED_TASKS)}.")
    content = registry.attachment(version, Probes.file_name(task))
    if content is None:
        raise NotReady(f"{version.model_id} has no probes for {task} yet. {_refit(version, task)}")
    probes = Probes.from_bytes(content)
    if missing := [target for target in targets if target not in probes.targets]:
        raise SettingsError(
            f"{version.model_id} has no {task} probe for {', '.join(missing)}. The view metric lists the targets that "
            "were scored, and skipped_target says why others were not."
        )
    return probes.only(tuple(dict.fromkeys(targets))) if targets else probes


def _refit(version: ModelVersion, task: str) -> str:
    return f"Run `phevec evaluate {task.removesuffix('-hidden')} --model {version.model_id}`."


def _score(model: Model, probes: Probes, histories: DataFrame) -> DataFrame:
    work = partial(_score_partition, model.to_files(), probes.to_bytes())
    return spread(histories).mapInArrow(work, "person_id bigint, target string, risk double")


def _score_partition(
    model_files: dict[str, bytes], probes_file: bytes, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    model, probes = on_executor(model_files), Probes.from_bytes(probes_file)
    targets = pa.array(probes.targets)
    for batch in batches:
        for start in range(0, batch.num_rows, _PEOPLE_PER_BATCH):
            people = batch.slice(start, _PEOPLE_PER_BATCH)
            vectors = None if model.method == DEMOGRAPHICS else model.encode(Histories.from_arrow(people))
            risks = probes.risks(people.select(["age", "n_codes", *TRAITS]).to_pandas(), vectors)
            person, target = np.divmod(np.arange(risks.size), len(targets))
            yield pa.record_batch(
                {"person_id": people["person_id"].take(person), "target": targets.take(target), "risk": risks.ravel()}
            )
