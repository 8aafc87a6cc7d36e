"""`phevec train`: fit a method on the published build and register it."""

import logging
from dataclasses import dataclass

from phevec.jobs.site import SiteLike, load_site
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.modeling.registry import ModelVersion, Registry
from phevec.modeling.snapshot import Snapshot
from phevec.spark import session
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
    """Train and register a model. Spark starts only if the build has no training snapshot yet."""
    site = load_site(site)
    chosen = method_named(method or site.method)
    settings = site.method_settings(chosen.name, preset)
    warehouse = Warehouse(site.warehouse)
    snapshot = Snapshot(warehouse)
    warehouse.require_unedited([PERSON, CODE_EVENT])
    registry = Registry(site.mlflow)
    if not snapshot.exists():
        log.info("Writing the training snapshot")
        with session(site.spark) as spark:
            snapshot.write(spark)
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
        "data": warehouse.build.model_dump(mode="json"),
    }
    with registry.run(f"train {chosen.name}", params | settings.model_dump(mode="json")) as run:
        encoder = chosen.fit(corpus, settings, run)
        version = registry.register(Model(chosen.name, settings, corpus.vocabulary, encoder, warehouse.build), run)
    return Trained(version, run.figures, run.notes, warehouse.build.synthetic)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() and abs(value) > 1 else f"{value:.3f}"
