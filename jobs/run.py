"""`phevec run`: build, train, embed and report."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from phevec.errors import Unsupported
from phevec.etl.build.built import Built
from phevec.jobs.build import build
from phevec.jobs.embed import embed
from phevec.jobs.evaluate import Evaluated, evaluate
from phevec.jobs.promote import promote
from phevec.jobs.site import SiteLike, load_site
from phevec.jobs.train import train
from phevec.modeling.methods import NEURAL_METHODS
from phevec.modeling.serving.model_table import is_fit_for
from phevec.modeling.serving.registry import Registry
from phevec.modeling.serving.vectors import Embedded
from phevec.modeling.training.fitting import Trained
from phevec.warehouse.store import Warehouse

ARGUMENTS: dict[str, dict] = {
    "--preset": {},
    "--compare": {"action": "append", "metavar": "METHOD", "help": "also train this method, and report on it too"},
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ran:
    built: Built
    trained: Trained
    compared: tuple[Trained, ...]
    embedded: tuple[Embedded, ...]
    evaluated: Evaluated | None
    no_report_because: str | None
    index: Path | str
    """The page that links all of the site's reports."""

    @property
    def summary(self) -> str:
        report = self.evaluated or f"No onset report: {self.no_report_because}"
        return "\n\n".join(map(str, (self.built, self.trained, *self.embedded, *self.compared, report)))

    def __str__(self) -> str:
        return f"{self.summary}\n\nAll of this site's reports: {self.index}"


def run(site: SiteLike = "site.toml", *, preset: str | None = None, compare: Sequence[str] = ()) -> Ran:
    """Build, train the default method, embed, and report on onset, beside the methods to `compare`."""
    site = load_site(site, {"preset": preset} if preset else None)
    # A bad setting or an unreachable MLflow should stop the job before a long build, not after it.
    methods = list(dict.fromkeys([site.method, *([compare] if isinstance(compare, str) else compare)]))
    for method in methods:
        site.method_settings(method)
    if site.mlflow.tracking_uri:
        Registry(site.mlflow)
    if site.preset != "demo" and set(methods) & set(NEURAL_METHODS):
        log.info(
            "After the build, training times its first steps and says how long it will take. On a CPU the published "
            "sizes can take hours, and --preset demo minutes."
        )
    built = build(site)
    trained = train(site)
    model_id = trained.model.model_id
    # A new version displaces only a champion that no longer fits the split. Any other's vectors follow the new build.
    registry = Registry(site.mlflow)
    champion = registry.resolve(site.method)
    embedded = [embed(site, model_id)]
    if champion.model_id != model_id:
        if is_fit_for(registry.load(champion), built.build):
            embedded.insert(0, embed(site))
        else:
            log.info("%s", promote(site, model_id))
    compared = tuple(train(site, method) for method in methods[1:])
    models, warehouse = [one.model.model_id for one in (trained, *compared)], Warehouse(site.warehouse)
    built, index = built.as_published(warehouse), warehouse.index_page.for_user
    try:
        return Ran(built, trained, compared, tuple(embedded), evaluate(site, "onset", models=models), None, index)
    except Unsupported as reason:
        return Ran(built, trained, compared, tuple(embedded), None, str(reason), index)
