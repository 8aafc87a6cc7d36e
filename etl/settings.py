"""Settings of the build."""

from phevec.settings import Place, Settings


class CdmSettings(Settings):
    """Where the OMOP CDM is, and how to read it."""

    location: Place
    """Folder of CDM tables."""


class PhecodeSettings(Settings):
    """How codes are grouped."""

    map: str = "1.2"
    """The phecode map: 1.2 or X."""


class CheckSettings(Settings):
    """How implausible a build may be and still be published."""
