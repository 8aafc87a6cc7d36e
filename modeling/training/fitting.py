"""Fit a method on a snapshot, log the run to MLflow, and register the model."""

import hashlib
import logging
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from phevec.errors import SetupError
from phevec.modeling.method import Encoder, Journal, Method, MethodSettings
from phevec.modeling.methods import NEURAL_METHODS, method_named
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.modeling.serving.run import Run
from phevec.modeling.settings import ModelingSettings
from phevec.modeling.training.forecast import Forecast
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.journal import FinishedModel, TrainingJournal
from phevec.modeling.training.parent import seen_with
from phevec.modeling.training.snapshot import Snapshot, SnapshotCorpus
from phevec.modeling.training_profile import TrainingProfile
from phevec.progress import progress
from phevec.warehouse.manifest import Build
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

if TYPE_CHECKING:
    from phevec.warehouse.publish import Publication

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    model: ModelVersion
    figures: dict[str, float]
    notes: list[str]
    synthetic: bool

    def __str__(self) -> str:
        aliases = f" ({', '.join(self.model.aliases)})" if self.model.aliases else ""
        lines = [f"Registered {self.model.model_id}{aliases}."]
        if self.figures:
            lines.append("Figures, on synthetic data:" if self.synthetic else "Figures:")
            width = max(map(len, self.figures))
            lines += [f"  {name:<{width}}  {_number(value)}" for name, value in self.figures.items()]
        return "\n".join(lines)


class Training:
    """One method on one snapshot, by default the build's."""

    def __init__(
        self,
        site: ModelingSettings,
        name: str,
        warehouse: Warehouse,
        processes: int = 1,
        snapshot: Snapshot | None = None,
        parent: str | None = None,
    ) -> None:
        """`parent` is the model_id of a model to go on from."""
        self._parent = Registry(site.mlflow).loaded(parent) if parent else None
        self._site, self._build, self._processes = site, warehouse.build, processes
        self._method, self._settings = method_named(name), site.method_settings(name)
        self.snapshot = snapshot or Snapshot.of(warehouse, name)
        earlier = self._parent.model.vocabulary if self._parent else None
        with progress("Counting the codes of the training people"):
            self._corpus = self.snapshot.corpus(self._method.reads(site.tokens), site.min_cell_size, earlier)
        inputs: tuple = (
            self.snapshot.digest,
            site.tokens,
            site.min_cell_size,
            self._settings,
            processes,
            version("phevec"),
        )
        if self._parent:
            inputs += (self._parent.version.run_id,)
        self._checkpoints = warehouse.checkpoints / f"{name}-{hashlib.sha256(str(inputs).encode()).hexdigest()[:16]}"
        self.finished = FinishedModel(self._checkpoints)

    def fit_and_register(self, registry: Registry) -> Trained:
        """A model that an earlier job fitted and could not register is not fitted again."""
        if self.finished.exists():
            log.info("Registering the %s model that an earlier job finished", self._method.name)
            model, record = self.finished.load()
            with registry.resumed(record) as run:
                return self._register(registry, model, run)
        corpus, name = self._corpus, self._method.name
        people, tokens = corpus.people("train"), len(corpus.vocabulary)
        device, fault = _device_for(name)
        log.info("Training %s on %s people and %s tokens, on %s", name, f"{people:,}", f"{tokens:,}", device)
        params = self._params() | {"device": device} | ({"gpu_fault": fault} if fault else {})
        with progress(f"Training {name}"), registry.run(f"train {name}", params) as run:
            forecast = Forecast(name, self._site.preset)
            journal = TrainingJournal(run, self._checkpoints, self._site.checkpoint_seconds, forecast)
            model = fit_model(self._method, self._settings, self.snapshot, corpus, self._build, journal, self._earlier)
            self.finished.save(model, run.record)
            return self._register(registry, model, run)

    def fit_beside_rank_zero(self) -> MemoryJournal:
        """Take part in data-parallel training, and store nothing."""
        journal = MemoryJournal()
        own = TrainingJournal(journal, self._checkpoints, math.inf, Forecast(self._method.name, is_quiet=True))
        _fitted(self._method, self._settings, self._corpus, own, self._earlier)
        return journal

    @property
    def _earlier(self) -> Model | None:
        return self._parent.model if self._parent else None

    def _params(self) -> dict[str, Any]:
        return {
            "method": self._method.name,
            **self._site.model_dump(include={"preset", "tokens", "min_cell_size"}),
            "vocabulary_size": len(self._corpus.vocabulary),
            "people": {split: self._corpus.people(split) for split in self._corpus.files},
            "processes": self._processes,
            "data": self._build.model_dump(mode="json") | {"digest": self.snapshot.digest},
            **self._settings.model_dump(mode="json"),
            **({"parent": self._parent.model_id} if self._parent else {}),
        }

    def _register(self, registry: Registry, model: Model, run: Run) -> Trained:
        try:
            registered = registry.register(model, run)
        except SetupError as error:
            raise SetupError(f"{error} The model is trained and kept, so that will only register it.") from None
        self._checkpoints.remove()
        return Trained(registered, run.figures, run.notes, self._build.synthetic)


def _device_for(method: str) -> tuple[str, str | None]:
    """In words, with the reason if the host's GPU is left idle."""
    if method not in NEURAL_METHODS:
        return "the CPU", None
    from phevec.modeling.training.devices import best_device, described, found_device

    return described(best_device()), found_device()[1]


def fit_model(
    method: Method[Any],
    settings: MethodSettings,
    snapshot: Snapshot,
    corpus: SnapshotCorpus,
    build: Build,
    journal: Journal,
    parent: Model | None = None,
) -> Model:
    encoder, settings = _fitted(method, settings, corpus, journal, parent)
    profile = TrainingProfile.of(encoder, corpus.vocabulary, snapshot.histories("train"), corpus.unknown_share)
    model = Model(method.name, settings, corpus.vocabulary, encoder, build, profile)
    if parent is None:
        return model
    return replace(model, build=seen_with(parent, build), ancestors=(*parent.ancestors, parent.build.build_id))


def _fitted(
    method: Method[Any], settings: MethodSettings, corpus: SnapshotCorpus, journal: Journal, parent: Model | None
) -> tuple[Encoder, MethodSettings]:
    if parent is None:
        return method.fit(corpus, settings, journal), settings
    assert method.adapt
    return method.adapt(corpus, settings, journal, parent.encoder)


def train_baseline(job: "Publication", settings: ModelingSettings, registry: Registry, method: str) -> ModelVersion:
    """Train and register a model inside a job that holds the lock, with no Java."""
    job.require_unedited([PERSON, CODE_EVENT])
    return Training(settings, method, job.warehouse, snapshot=_snapshot_for(job)).fit_and_register(registry).model


@lru_cache(maxsize=1)
def _snapshot_for(job: "Publication") -> Snapshot:
    """The build's, or else one that lasts as long as the job."""
    if not (snapshot := Snapshot.of(job.warehouse)).exists():
        snapshot = Snapshot(job.scratch_folder())
        snapshot.write(job)
    return snapshot


def _number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() and abs(value) > 1 else f"{value:.3f}"
