"""What edition 2 adds to the maps that pyphewas ships: the folder `added`, which `write_additions` writes.

A row of a table of pairs gives some phecodes, after rollup, to each of some codes.
"""

import csv
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from phevec.etl.phecodes.definitions import PhecodeDefinition

OFFICIAL, DERIVED, DEFINITIONS = "official_pairs.csv", "derived_pairs.csv", "official_phecodes.csv"
ICD9_HEADINGS = "icd9_headings.csv"
PUBLISHED, CORRECTED = "published", "corrected"


class Addition(NamedTuple):
    vocabulary_id: str
    origin: str
    phecodes: list[str]
    codes: list[str]


@cache
def additions(table: str, map_name: str) -> list[Addition]:
    return [
        Addition(row["vocabulary_id"], row["origin"], row["phecodes"].split(), row["codes"].split())
        for row in _rows(table)
        if row["map"] == map_name
    ]


def added_definitions(map_name: str) -> dict[str, PhecodeDefinition]:
    return {
        row["phecode"]: PhecodeDefinition(row["name"], row["category"], row["sex"], tuple(row["exclusions"].split()))
        for row in _rows(DEFINITIONS)
        if row["map"] == map_name
    }


def excluded_by(map_name: str) -> dict[str, list[str]]:
    """For each added phecode, the shipped phecodes whose exclusion range covers it."""
    return {row["phecode"]: row["excluded_by"].split() for row in _rows(DEFINITIONS) if row["map"] == map_name}


@cache
def icd9_heading_names() -> dict[str, str]:
    return {row["code"]: row["name"] for row in _rows(ICD9_HEADINGS)}


def _rows(table: str) -> Iterator[dict[str, str]]:
    return csv.DictReader((files("phevec.etl.phecodes") / "added" / table).read_text(encoding="utf-8").splitlines())
