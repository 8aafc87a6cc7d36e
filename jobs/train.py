"""`phevec train`: fit a method on the published build and register it."""

import hashlib
import logging
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from phevec.jobs.site import SiteLike, load_site
from phevec.modeling.journal import TrainingJournal
from phevec.modeling.method import Corpus, Journal, Method, MethodSettings
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.modeling.reference import Reference
from phevec.modeling.registry import ModelVersion, Registry
from phevec.modeling.snapshot import Snapshot
from phevec.spark import session
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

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


def train(site: SiteLike = "site.toml", method: str | None = None, *, preset: str | None = None) -> Trained:
    """Train and register a model, going on from where an interrupted run on the same data and settings stopped.

    Spark starts only if the build has no training snapshot yet.
    """
    site = load_site(site)
    chosen = method_named(method or site.method)
    settings = site.method_settings(chosen.name, preset)
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    warehouse.require_unedited([PERSON, CODE_EVENT])
    registry = Registry(site.mlflow)
    if not Snapshot.of(warehouse).exists():
        log.info("Writing the training snapshot")
        with session(site.spark) as spark, publication(spark, warehouse, "train") as job:
            if not Snapshot.of(warehouse).exists():
                Snapshot.of(warehouse).write(job.read)
    snapshot = Snapshot.of(warehouse)
    corpus = snapshot.corpus(site.tokens, site.min_cell_size)
    people = {split: corpus.people(split) for split in corpus.files}
    log.info(
        "Training %s on %s people and %s tokens", chosen.name, f"{people['train']:,}", f"{len(corpus.vocabulary):,}"
    )
    params = {
        "method": chosen.name,
        "preset": preset or site.preset,
        "tokens": site.tokens,
        "min_cell_size": site.min_cell_size,
        "vocabulary_size": len(corpus.vocabulary),
        "people": people,
        "data": warehouse.build.model_dump(mode="json") | {"digest": snapshot.digest},
    }
    inputs = f"{snapshot.digest} {site.tokens} {site.min_cell_size} {settings.model_dump_json()} {version('phevec')}"
    checkpoints = warehouse.checkpoints / f"{chosen.name}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}"
    with registry.run(f"train {chosen.name}", params | settings.model_dump(mode="json")) as run:
        journal = TrainingJournal(run, checkpoints, site.checkpoint_seconds)
        registered = registry.register(fit_model(chosen, settings, snapshot, corpus, warehouse.build, journal), run)
    checkpoints.remove()
    return Trained(registered, run.figures, run.notes, warehouse.build.synthetic)


def fit_model(
    method: Method[Any], settings: MethodSettings, snapshot: Snapshot, corpus: Corpus, build: Build, journal: Journal
) -> Model:
    encoder = method.fit(corpus, settings, journal)
    reference = Reference.of(encoder, corpus.vocabulary, snapshot.histories("train"))
    return Model(method.name, settings, corpus.vocabulary, encoder, build, reference)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() and abs(value) > 1 else f"{value:.3f}"
