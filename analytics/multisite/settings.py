"""Settings of validation at several sites."""

from typing import Annotated

from pydantic import Field, StringConstraints

from phevec.settings import Settings

SiteName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\p{C}]{1,60}$")]


class MultisiteSettings(Settings):
    """Kits, and validation at other sites."""

    site_name: SiteName | None = None
    """What kits and results call this site. By default, the name of the folder that holds the warehouse."""
    min_coverage: float = Field(0.5, ge=0, le=1)
    """A kit is not scored or imported unless its model can represent this share of events, drugs and tests aside."""
    sample_people: int = Field(20_000, ge=100, le=200_000)
    """Size of the seeded sample behind the drift and the model's own figures."""
    min_site_people: int = Field(500, ge=100)
    """`leave-out` leaves out each care site that has this many people. Smaller ones only ever train."""
