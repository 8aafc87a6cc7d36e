"""Settings of subtyping."""

from phevec.settings import Settings


class SubtypeSettings(Settings):
    """How subtypes are found and described."""
