"""Whether a kit is at home: at the site whose people its model was trained on, however that site has changed since."""

import logging
from pathlib import Path

from phevec.analytics.multisite.host import Host
from phevec.analytics.multisite.kit import Kit
from phevec.analytics.multisite.population_sketch import share_people
from phevec.modeling.serving.registry import MlflowSettings, Registry
from phevec.warehouse.manifest import Manifest

log = logging.getLogger(__name__)


def is_at_home(kit: Kit, host: Host, manifest: Manifest) -> bool:
    """Any one sign is enough. A site's own kit that passes for external is scored on its training people."""
    if kit.model.build.build_id in (host.build.build_id, *manifest.earlier_builds):
        return True
    if _was_trained_in(host.site.mlflow, kit) or kit.description.population == host.population:
        return True
    if kit.description.population_sketch is not None:
        return share_people(kit.description.population_sketch, host.population_sketch)
    if kit.reference and kit.reference.about.resembles(host.name, host.release.people(host.count_people())):
        log.warning(
            "The kit is from a site of this name and size, so it counts as this site's own. If it is not, give this "
            "site another name in the setting multisite.site_name."
        )
        return True
    return False


def _was_trained_in(store: MlflowSettings, kit: Kit) -> bool:
    """An imported model's run names no build."""
    if store.tracking_uri is None and not Path(store.folder).exists():
        return False
    registry = Registry(store)
    builds = (registry.params(version).get("data.build_id") for version in registry.versions(kit.model.method))
    return kit.model.build.build_id in builds
