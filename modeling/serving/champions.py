"""Keep the champions' vectors current, and stop when the data has moved too far from what they were trained on."""

from collections import Counter
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa

from phevec.errors import InputError
from phevec.modeling.methods import METHODS
from phevec.modeling.model import Model
from phevec.modeling.serving.entry_vectors import EntryVectors, stage_missing_entries
from phevec.modeling.serving.model_table import is_fit_for, require_unseen_test_people, stage_models
from phevec.modeling.serving.registry import CHAMPION, ModelVersion, Registry
from phevec.modeling.serving.vectors import stage_vectors
from phevec.modeling.settings import ModelingSettings, RefreshSettings
from phevec.warehouse.database import Relation, constant
from phevec.warehouse.manifest import Manifest
from phevec.warehouse.publish import Publication
from phevec.warehouse.table import Rule, literal
from phevec.warehouse.tables.embeddings import PERSON_EMBEDDING, PERSON_FEATURE, REFRESH_RESULT


@dataclass(frozen=True)
class ModelRefresh:
    model_id: str
    n_people: int
    n_encoded: int
    unknown_share: float
    training_unknown_share: float
    drift: float
    entries: EntryVectors | None = None
    """Of the served model, if any cohort needed them."""

    def __str__(self) -> str:
        return (
            f"{self.model_id}: encoded {self.n_encoded:,} of {self.n_people:,} people. Unknown codes "
            f"{self.unknown_share:.1%} (training {self.training_unknown_share:.1%}). Drift {self.drift:.2f}."
        ) + (f"\n{self.entries} Encoded {self.entries.n_encoded:,}." if self.entries else "")


class Champions:
    """The champion of the site's method, and each other that has vectors and fits the split."""

    def __init__(self, job: Publication, site: ModelingSettings, registry: Registry) -> None:
        """The one to serve is checked at once, before a long build starts."""
        self._job, self._limits, self._registry = job, site.refresh, registry
        self._served = served = registry.resolve(site.method)
        others = [found for vectors in job.manifest.of_kind("vectors") if (found := registry.find(vectors.model_id))]
        models = {version: registry.load(version) for version in (served, *others) if CHAMPION in version.aliases}
        planned = job.build.model_copy(update={"split": site.split.with_list(job.build.split.list_digest)})
        require_unseen_test_people(served.model_id, models[served], planned)
        self._models = {version: model for version, model in models.items() if is_fit_for(model, planned)}

    def stage(self, *, is_rebuilt: bool) -> tuple[ModelRefresh, ...]:
        """Encode whoever has changed, and record each model's drift with the limits that it must keep."""
        job = self._job
        due = {version: model for version, model in self._models.items() if is_rebuilt or not self._is_current(version)}
        stage_models(job, self._registry, self._models)
        encoded = stage_vectors(job, self._registry, due, reuse=True) if due else {}
        results = [self._measure(version.model_id, model, encoded) for version, model in self._models.items()]
        self._record(results)
        job.serve(served := self._served.model_id)
        entries = stage_missing_entries(job, served, self._models[self._served])
        return tuple(replace(result, entries=entries) if result.model_id == served else result for result in results)

    def _is_current(self, version: ModelVersion) -> bool:
        vectors = self._job.manifest.vectors_of(version.model_id)
        return vectors is not None and self._job.manifest.is_current(vectors)

    def _measure(self, model_id: str, model: Model, encoded: dict[str, int]) -> ModelRefresh:
        profile, job = model.training_profile, self._job
        if profile is None:
            raise InputError(
                f"{model_id} has no record of its training data to compare with. Train it with `phevec train`."
            )
        table = PERSON_FEATURE if model.encoder.is_sparse else PERSON_EMBEDDING
        rows = (job.staged(table) if model_id in encoded else job.db.read(table)).filter(
            f"model_id = {constant(model_id)}"
        )
        ((people, events, unknown),) = rows.aggregate("count(*), sum(n_events), sum(n_unknown)").fetchall()
        drift = profile.drift(self._total(model, rows) / people)
        return ModelRefresh(model_id, people, encoded.get(model_id, 0), unknown / events, profile.unknown_share, drift)

    def _total(self, model: Model, rows: Relation) -> np.ndarray:
        """The sum of the vectors in rows of `person_embedding` or `person_feature`."""
        if model.encoder.is_sparse:
            entries = rows.select("unnest(map_keys(features)) AS token, unnest(map_values(features)) AS value")
            sums = dict(entries.aggregate("token, sum(value)").fetchall())
            return np.array([sums.get(token, 0.0) for token in model.column_names])
        batches = (batch[0].flatten().to_numpy() for batch in self._job.db.batches(rows.select("embedding")))
        return np.sum(
            [batch.reshape(-1, model.encoder.dimension).sum(axis=0, dtype=float) for batch in batches], axis=0
        )

    def _record(self, results: list[ModelRefresh]) -> None:
        """A build that several refreshes found unchanged keeps one row for each model, with all that they encoded."""
        job, build_id = self._job, self._job.build.build_id
        query = "SELECT model_id, n_encoded FROM {refresh_result} WHERE build_id = {build_id}"
        earlier = job.db.sql(query, build_id=build_id).fetchall() if job.warehouse.has(REFRESH_RESULT) else []
        before = Counter(dict(earlier))
        rows = [
            asdict(result) | {"build_id": build_id, "n_encoded": result.n_encoded + before[result.model_id]}
            for result in results
        ]
        job.stage(
            REFRESH_RESULT,
            pa.Table.from_pylist(rows),
            replace={"build_id": [build_id], "model_id": [result.model_id for result in results]},
            rules=[rule for result in results for rule in _limits(result, self._limits)],
        )


def on_another_map(registry: Registry, manifest: Manifest, served_method: str, map_hash: str) -> list[ModelVersion]:
    """The champions in use that were trained here under another phecode map. The served method's comes first."""
    champions = filter(None, map(registry.find, sorted(METHODS, key=lambda method: method != served_method)))
    in_use = (one for one in champions if one.method == served_method or manifest.vectors_of(one.model_id))
    # An imported model has no such parameter, and there is nothing to train again.
    return [one for one in in_use if registry.params(one).get("data.phecode_map_hash") not in (None, map_hash)]


def _limits(result: ModelRefresh, limits: RefreshSettings) -> list[Rule]:
    another = f"model_id != {literal(result.model_id)}"
    remedy = "check the CDM, retrain, or raise"
    return [
        Rule(
            f"the share of codes unknown to {result.model_id} rises by at most {limits.max_unknown_increase:.1%} "
            f"(it went from {result.training_unknown_share:.1%} to {result.unknown_share:.1%}: "
            f"{remedy} refresh.max_unknown_increase)",
            f"{another} OR unknown_share - training_unknown_share <= {limits.max_unknown_increase}",
        ),
        Rule(
            f"the vectors of {result.model_id} drift by at most {limits.max_drift} "
            f"(the drift is {result.drift:.2f}: {remedy} refresh.max_drift)",
            f"{another} OR drift <= {limits.max_drift}",
        ),
    ]
