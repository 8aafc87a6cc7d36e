"""Settings of the phecode map."""

from typing import Literal, Self

from pydantic import Field, field_validator

from phevec.etl.phecodes.editions import BY_HASH, LATEST
from phevec.settings import Place, Settings


class PhecodeSettings(Settings):
    """How codes are grouped."""

    map: Literal["1.2", "X", "X-WHO"] | Place | tuple[Place, ...] = Field("1.2", union_mode="left_to_right")
    """The phecode map: 1.2, X or X-WHO; or one or more files, official maps or your own code-to-category list."""
    edition: int | None = Field(None, ge=1, le=LATEST)
    """Of a named map: 2, or 1 as in phevec 0.1. By default a warehouse keeps its edition, and a new one gets 2."""
    published_only: bool = False
    """Keep a named map to its published pairs, with none derived or corrected, to replicate a study."""
    definitions: Place | None = None
    """An official definitions or info file, for the names, sexes and exclusions of a map that is given as a file."""
    categories: Place | None = None
    """A code-to-category list to keep beside the phecodes, for models with tokens = "categories"."""

    def keeping(self, map_hash: str) -> Self:
        """With the edition of the map that has this hash, if it is this map and no edition is set."""
        found = BY_HASH.get(map_hash)
        if self.edition or found is None or found.map != self.map:
            return self
        return self.model_copy(update={"edition": found.number})

    @field_validator("map", mode="before")
    @classmethod
    def _spelled_as_a_name(cls, value: object) -> object:
        # TOML reads an unquoted 1.2 as a number.
        name = str(value).upper()
        return name if name in ("1.2", "X", "X-WHO") else value
