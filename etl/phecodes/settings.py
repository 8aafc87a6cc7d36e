"""Settings of the phecode map."""

from typing import Literal

from pydantic import Field, field_validator

from phevec.settings import Place, Settings


class PhecodeSettings(Settings):
    """How codes are grouped."""

    map: Literal["1.2", "X", "X-WHO"] | Place | tuple[Place, ...] = Field("1.2", union_mode="left_to_right")
    """The phecode map: 1.2, X or X-WHO; or one or more files, official maps or your own code-to-category list."""
    definitions: Place | None = None
    """An official definitions or info file, for the names, sexes and exclusions of a map that is given as a file."""
    categories: Place | None = None
    """A code-to-category list to keep beside the phecodes, for models with tokens = "categories"."""

    @field_validator("map", mode="before")
    @classmethod
    def _spelled_as_a_name(cls, value: object) -> object:
        # TOML reads an unquoted 1.2 as a number.
        name = str(value).upper()
        return name if name in ("1.2", "X", "X-WHO") else value
