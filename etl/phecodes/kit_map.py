"""Hold a site to the phecode map that a kit was made with."""

from typing import TypeVar

from phevec.errors import InputError
from phevec.etl.phecodes.editions import BY_HASH, LATEST, Edition
from phevec.etl.phecodes.site_map import site_map
from phevec.etl.settings import EtlSettings
from phevec.warehouse.store import Warehouse

_Site = TypeVar("_Site", bound=EtlSettings)


def require_kit_map(site: _Site, name: str, digest: str) -> _Site | None:
    """Refuse another map than the kit's. A site with no build yet gets the settings that build the kit's edition."""
    if build := Warehouse(site.warehouse).manifest.build:
        own_name, own_hash = build.phecodes, build.phecode_map_hash
    else:
        site = site.model_copy(update={"phecodes": site.phecodes.keeping(digest)})
        own = site_map(site, None)
        own_name, own_hash = own.name, own.hash
    if own_hash != digest:
        raise InputError(
            f"The kit uses the phecode map {name!r} ({digest[:8]}), and this site another: {own_name!r} "
            f"({own_hash[:8]}). {remedy(digest, own_hash)}"
        )
    return None if build else site


def remedy(kit_hash: str, own_hash: str) -> str:
    wanted, own = BY_HASH.get(kit_hash), BY_HASH.get(own_hash)
    if wanted is None:
        return "Name the kit's map in the setting phecodes.map and build, in a warehouse of its own if need be."
    way = f"For this kit, use another `warehouse` with the settings {wanted}."
    is_upgrade = own and wanted == Edition(own.map, LATEST) and own.number < LATEST
    return f"{way} Or move this site to that edition with `phevec upgrade-map`." if is_upgrade else way
