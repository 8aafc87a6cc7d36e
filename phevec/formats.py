"""The one check of the format version that everything stored records."""

from phevec.errors import InputError


def require_format(what: object, found: int, latest: int) -> None:
    """`what` names the warehouse, model, kit or result. Every format up to `latest` can be read."""
    if found > latest:
        raise InputError(f"{what} has format {found}, and this phevec reads up to {latest}. Upgrade phevec.")
