"""The editions of the named maps. Models, probes, subtypes and kits check a map's hash, so an edition never changes."""

from typing import NamedTuple

LATEST = 2


class Edition(NamedTuple):
    map: str
    number: int
    published_only: bool = False

    def __str__(self) -> str:
        """As the settings that choose it."""
        settings = [f'phecodes.map = "{self.map}"', f"phecodes.edition = {self.number}"]
        if self.number > 1:
            settings.append(f"phecodes.published_only = {str(self.published_only).lower()}")
        return ", ".join(settings)


BY_HASH = {
    "ffa6a6de9d32afff37786c805937a1475117f116bbd1a7ded41cdf33b4e76ec9": Edition("1.2", 1),
    "f7e82bde29235a0d6e5812cc3babe3682810ce7c8c483ee8cad41ab5f19f4c8c": Edition("X", 1),
    "c5367bdd701f8623044bd9e70457aa6fd7782213c028b11cc79d812263353a42": Edition("X-WHO", 1),
    "98d2b4987aaccca7e883a794963dae0d8fecc15ce6dce1cc23102b9990f6b29b": Edition("1.2", 2),
    "975aab895cad059ab308e22238f131467cd09c5e98490ef234d27e1a9e319000": Edition("1.2", 2, published_only=True),
    "6bd60d08e75a7629552421deb3ac45945a2a20e91e34f758ea177dae236baba5": Edition("X", 2),
    "8c8027b271c169cfaf919f90125dca6140223244b392de76096552c0bb3b0e97": Edition("X-WHO", 2),
}
"""The published pairs of X and X-WHO are the same in both editions."""
