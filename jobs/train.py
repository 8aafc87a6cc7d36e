"""`phevec train`: train and register a model."""

import hashlib
import logging
import math
import os
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from phevec.errors import SettingsError, SetupError
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.method import Corpus, Journal, Method, MethodSettings
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.modeling.serving.run import Run
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.journal import FinishedModel, TrainingJournal
from phevec.modeling.training.snapshot import Snapshot
from phevec.modeling.training_profile import Reference
from phevec.warehouse.manifest import Build
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

ARGUMENTS = {
    "method": {"nargs": "?", "metavar": "METHOD", "help": "default: the site's method"},
    "--preset": {},
    "--processes": {"type": "int", "metavar": "N", "help": "train data-parallel, on Spark; one per GPU"},
}

log = logging.getLogger(__name__)

_MAX_PROCESSES = 256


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


def train(
    site: SiteLike = "site.toml", method: str | None = None, *, preset: str | None = None, processes: int = 1
) -> Trained:
    """Train and register a model, going on from where an interrupted run on the same data and settings stopped.

    Spark starts only if the build has no training snapshot yet, or to start several `processes`. Under torchrun,
    the processes that it started train together.
    """
    site = load_site(site, {"preset": preset} if preset else None)
    name = method_named(method or site.method).name
    site.method_settings(name)
    if not 1 <= processes <= _MAX_PROCESSES:
        raise SettingsError(f"Training takes from 1 to {_MAX_PROCESSES} processes.")
    if processes > 1 or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        # Imported here, since it loads PyTorch, which the baselines do without.
        from phevec.modeling.training.distributed import distribute, train_as_member

        return distribute(site, name, processes) if processes > 1 else train_as_member(site, name)
    return Training(site, name, snapshotted(site)).lead()


def snapshotted(site: Site) -> Warehouse:
    """The warehouse, once its build has a training snapshot."""
    context = Context(site)
    warehouse = context.warehouse
    warehouse.require_unedited([PERSON, CODE_EVENT])
    if not Snapshot.of(warehouse).exists():
        log.info("Writing the training snapshot")
        with context.publishing("train") as job:
            if not Snapshot.of(warehouse).exists():
                Snapshot.of(warehouse).write(job)
    return warehouse


class Training:
    """One method on one snapshot."""

    def __init__(self, site: Site, name: str, warehouse: Warehouse, processes: int = 1) -> None:
        self._site, self._build, self._processes = site, warehouse.build, processes
        self._method, self._settings = method_named(name), site.method_settings(name)
        self.snapshot = Snapshot.of(warehouse)
        self._corpus = self.snapshot.corpus(self._method.reads(site.tokens), site.min_cell_size)
        inputs = (self.snapshot.digest, site.tokens, site.min_cell_size, self._settings, processes, version("phevec"))
        self._checkpoints = warehouse.checkpoints / f"{name}-{hashlib.sha256(str(inputs).encode()).hexdigest()[:16]}"
        self.finished = FinishedModel(self._checkpoints)

    def lead(self) -> Trained:
        """Fit, log to MLflow and register. A model that an earlier job could not register is not fitted again."""
        registry = Registry(self._site.mlflow)
        if not self.finished.exists():
            return self._fit(registry)
        log.info("Registering the %s model that an earlier job finished", self._method.name)
        model, record = self.finished.load()
        with registry.resumed(record) as run:
            return self._register(registry, model, run)

    def _fit(self, registry: Registry) -> Trained:
        site, corpus, name = self._site, self._corpus, self._method.name
        people = {split: corpus.people(split) for split in corpus.files}
        log.info("Training %s on %s people and %s tokens", name, f"{people['train']:,}", f"{len(corpus.vocabulary):,}")
        params = {
            "method": name,
            "preset": site.preset,
            "tokens": site.tokens,
            "min_cell_size": site.min_cell_size,
            "vocabulary_size": len(corpus.vocabulary),
            "people": people,
            "processes": self._processes,
            "data": self._build.model_dump(mode="json") | {"digest": self.snapshot.digest},
        }
        with registry.run(f"train {name}", params | self._settings.model_dump(mode="json")) as run:
            journal = TrainingJournal(run, self._checkpoints, site.checkpoint_seconds)
            model = fit_model(self._method, self._settings, self.snapshot, corpus, self._build, journal)
            self.finished.save(model, run.record)
            return self._register(registry, model, run)

    def _register(self, registry: Registry, model: Model, run: Run) -> Trained:
        try:
            registered = registry.register(model, run)
        except SetupError as error:
            raise SetupError(f"{error} The model is trained and kept, so that will only register it.") from None
        self._checkpoints.remove()
        return Trained(registered, run.figures, run.notes, self._build.synthetic)

    def follow(self) -> MemoryJournal:
        """Fit beside the process that leads, and keep nothing."""
        kept = MemoryJournal()
        self._method.fit(self._corpus, self._settings, TrainingJournal(kept, self._checkpoints, math.inf))
        return kept


def fit_model(
    method: Method[Any], settings: MethodSettings, snapshot: Snapshot, corpus: Corpus, build: Build, journal: Journal
) -> Model:
    encoder = method.fit(corpus, settings, journal)
    reference = Reference.of(encoder, corpus.vocabulary, snapshot.histories("train"))
    return Model(method.name, settings, corpus.vocabulary, encoder, build, reference)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() and abs(value) > 1 else f"{value:.3f}"
