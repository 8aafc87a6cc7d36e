"""Vectors that were made elsewhere and imported: their entry in the manifest, and what must be said beside them."""

from collections.abc import Iterable
from datetime import date

from pydantic import BaseModel


class ExternalVectors(BaseModel, frozen=True):
    """One import. Its rows are in the table `external_embedding`."""

    name: str
    version: int
    dimension: int
    job_id: str
    shared_dates: tuple[date, ...] = ()
    """The days on which many people have a vector, commonest first."""
    is_removed: bool = False
    """Its rows are gone. It stays listed, so that its model_id never comes to mean other vectors."""

    @property
    def model_id(self) -> str:
        return f"{self.name}/{self.version}"


def caveat(model_ids: Iterable[str]) -> str:
    """Empty if there are none."""
    if not (named := ", ".join(dict.fromkeys(model_ids))):
        return ""
    return (
        f"The vectors of {named} were made elsewhere, and phevec cannot vouch for what they saw. They may have seen "
        "events after their dates, or been trained on the test people, and either would flatter them."
    )
