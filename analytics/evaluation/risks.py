"""Stage a model's risks: the step that `predict`, `refresh`, `promote` and `rollback` share."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.comparison.compare import DEMOGRAPHICS
from phevec.analytics.evaluation.kept_probes import pin, refit
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.tasks.index_date import Coverage
from phevec.analytics.evaluation.tasks.population import events_up_to
from phevec.analytics.evaluation.tasks.to_score import to_score
from phevec.errors import InputError, NotReady
from phevec.histories import TRAITS, Histories
from phevec.history_rows import history_rows
from phevec.jobs.evaluate import source_of
from phevec.modeling.model import Model
from phevec.modeling.serving.model_table import result_of
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.modeling.serving.scoring import on_executor, spread
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result
from phevec.warehouse.tables.evaluation import PREDICTION

log = logging.getLogger(__name__)

MAX_RISKS = 50_000_000
"""People times targets, where no target is named."""
_PEOPLE_PER_BATCH = 1024


class Scoring:
    """The risks of one job."""

    def __init__(self, job: Publication, registry: Registry) -> None:
        self._job, self._registry, self._source = job, registry, source_of(job)

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage.read(self._source)

    def stage(
        self, version: ModelVersion, model: Model, probes: Probes, targets: Sequence[str], index_date: date | None
    ) -> tuple[Result, DataFrame]:
        """Score `targets`, or all that `probes` has, at `index_date` or at the end of the data."""
        job, origin = self._job, probes.origin
        day = self._coverage.history_index(index_date) if index_date else self._coverage.end
        risks = result_of("risks", version, model, job.build).model_copy(
            update={
                "subjects": self._targets(version, probes, targets),
                "task": origin.task,
                "index_date": day,
                "follows_data": index_date is None,
                "fitted_by": origin.analysis_id,
            }
        )
        displaced = job.manifest.displaced_by(risks)
        if any(old.job_id == job.job_id for old in displaced):
            raise NotReady("The risks at the end of the data are now for the same day, and take their place.")
        log.info("Scoring %s with %s", origin.task, version.model_id)
        people, ruled_out = to_score(self._source, origin.task, risks.subjects, day, origin.settings)
        if not targets and (count := people.count() * len(risks.subjects)) > MAX_RISKS:
            raise InputError(
                f"Every target for everyone makes {count:,} risks, and the limit is {MAX_RISKS:,}. "
                "Name those that you need with --target."
            )
        histories = history_rows(events_up_to(self._source, day), people)
        histories = histories.join(people.select("person_id", "age", "n_codes"), "person_id")
        shared = {
            "model_id": version.model_id,
            "build_id": job.build.build_id,
            "analysis_id": origin.analysis_id,
            "task": origin.task,
            "index_date": day,
        }
        rows = _score(model, probes.only(risks.subjects), histories).join(ruled_out, ["person_id", "target"], "anti")
        rows = rows.withColumns({name: F.lit(value) for name, value in shared.items()})
        staged = job.stage(PREDICTION, rows, replace=risks.scope)
        for old in displaced:
            job.drop(PREDICTION, old.scope)
        pin(self._registry, version, probes)
        job.record(risks)
        return risks, staged

    def _targets(self, version: ModelVersion, probes: Probes, asked: Sequence[str]) -> tuple[str, ...]:
        remedy = f"Run `{refit(version.model_id, probes.origin.task)}`."
        if probes.origin.phecode_map_hash != self._job.build.phecode_map_hash:
            raise NotReady(f"The probes of {version.model_id} are for another phecode map. {remedy}")
        replaced = self._job.manifest.cohorts_replaced_since(probes.origin.analysis_id)
        targets = tuple(dict.fromkeys(asked or (target for target in probes.targets if target not in replaced)))
        if outdated := replaced.intersection(targets or probes.targets):
            raise NotReady(f"The probe of {', '.join(sorted(outdated))} was fitted on other members. {remedy}")
        return targets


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
