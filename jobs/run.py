"""`phevec run`: the main job."""

import logging
from dataclasses import dataclass

from phevec.errors import Unsupported
from phevec.jobs.build import Built, build
from phevec.jobs.embed import Embedded, embed
from phevec.jobs.evaluate import Evaluated, evaluate
from phevec.jobs.site import SiteLike, load_site
from phevec.jobs.train import Trained, train
from phevec.modeling.registry import CHAMPION, Registry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ran:
    built: Built
    trained: Trained
    embedded: tuple[Embedded, ...]
    evaluated: Evaluated | None
    no_report_because: str | None

    def __str__(self) -> str:
        report = self.evaluated or f"No onset report: {self.no_report_because}"
        return "\n\n".join(map(str, (self.built, self.trained, *self.embedded, report)))


def run(site: SiteLike = "site.toml", *, preset: str | None = None) -> Ran:
    """Build, train the default method, embed, and report on onset."""
    site = load_site(site, {"preset": preset} if preset else None)
    # A bad setting or an unreachable MLflow should stop the job before a long build, not after it.
    site.method_settings(site.method)
    if site.mlflow.tracking_uri:
        Registry(site.mlflow)
    built = build(site)
    trained = train(site)
    model_id = trained.model.model_id
    # A new version does not displace the champion, whose vectors must follow the new build all the same.
    embedded = [] if CHAMPION in trained.model.aliases else [embed(site)]
    embedded.append(embed(site, model_id))
    try:
        return Ran(built, trained, tuple(embedded), evaluate(site, "onset", models=[model_id]), None)
    except Unsupported as reason:
        return Ran(built, trained, tuple(embedded), None, str(reason))
