"""What a phecode stands for, and its place in the hierarchy."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

_PHECODE = re.compile(r"([A-Z]{2}_)?\d{3,4}(\.\d+)?")


@dataclass(frozen=True)
class PhecodeDefinition:
    name: str
    category: str = "other"
    sex: str = "both"
    exclusions: tuple[str, ...] = ()
    rolls_up: bool = True


def ancestors(phecode: str) -> list[str]:
    """250.2 and 250, for 250.21. A category of the user's own has none."""
    if not _PHECODE.fullmatch(phecode):
        return []
    top, _, decimals = phecode.partition(".")
    return [f"{top}.{decimals[:length]}".rstrip(".") for length in reversed(range(len(decimals)))]


def family(phecode: str) -> str:
    return [phecode, *ancestors(phecode)][-1]


def finest(phecodes: Collection[str]) -> set[str]:
    """Those that are not there by rollup."""
    return set(phecodes) - {parent for phecode in phecodes for parent in ancestors(phecode)}


def with_zeros(phecode: str) -> str:
    """Some official files were saved with phecodes as numbers: 8.5 for 008.5."""
    top, dot, decimals = phecode.partition(".")
    return f"{top.zfill(3)}{dot}{decimals}" if top.isdigit() else phecode


def in_ranges(ranges: str, phecodes: Iterable[str]) -> tuple[str, ...]:
    """Those of `phecodes` that a text such as `001-009.99, 041` covers."""
    number = r"\d+(?:\.\d+)?"
    bounds = [
        (float(low), float(high or low)) for low, high in re.findall(rf"({number})(?:\s*-\s*({number}))?", ranges)
    ]
    numeric = (phecode for phecode in phecodes if bounds and re.fullmatch(number, phecode))
    return tuple(sorted(phecode for phecode in numeric if any(low <= float(phecode) <= high for low, high in bounds)))
