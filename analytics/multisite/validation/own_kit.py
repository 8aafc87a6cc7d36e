"""Whether a kit's model was trained on this site's people, however the site has changed since."""

import logging
from pathlib import Path

from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.validation.population import share_people
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.modeling.serving.registry import Registry
from phevec.modeling.settings import MlflowSettings

log = logging.getLogger(__name__)


def is_own_kit(kit: Kit, site: ValidationSite) -> bool:
    """Any one sign is enough, since a site's own kit that passed for external would be scored on training people."""
    if kit.model.build.build_id in (site.build.build_id, *site.earlier_builds):
        return True
    theirs, own = kit.description, site.describe_kit(kit.description.model_id)
    if theirs.population == own.population or _was_trained_in(site.settings.mlflow, kit):
        return True
    if theirs.population_sketch and own.population_sketch:
        return share_people(theirs.population_sketch, own.population_sketch)
    if kit.reference and kit.reference.about.resembles(site.name, site.disclosure.people(site.n_people)):
        log.warning(
            "The kit is from a site of this name and size, so it counts as this site's own. If it is not, give this "
            "site another name in the setting multisite.site_name."
        )
        return True
    return False


def _was_trained_in(store: MlflowSettings, kit: Kit) -> bool:
    """Whether the store has a model trained on the kit's build. An import's run records no build."""
    if store.tracking_uri is None and not Path(store.folder).exists():
        return False
    registry = Registry(store)
    builds = (registry.params(version).get("data.build_id") for version in registry.versions(kit.model.method))
    return kit.model.build.build_id in builds
