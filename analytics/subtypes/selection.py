"""Which diseases `phevec subtypes` analyses, and who their cases are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.subtypes.cases import Disease
from phevec.analytics.subtypes.diseases import resolve
from phevec.analytics.subtypes.population import COHORT_PREFIX, cohort_onsets, phecode_onsets
from phevec.errors import InputError, SettingsError, Unsupported
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import PERSON, PERSON_PHECODE, PHECODE
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION


@dataclass(frozen=True)
class Request:
    phecodes: Sequence[str]
    cohort: int | None
    every: bool
    assign: bool = False
    """Apply the subtypes that are stored with the model."""
    pinned: str | None = None
    """Or those that an earlier job pinned under this name."""

    def __post_init__(self) -> None:
        if not (self.phecodes or self.every or self.cohort is not None):
            raise SettingsError("Name a phecode, such as 153 or 'colorectal cancer', or give --cohort ID or --all.")


@dataclass(frozen=True)
class Selection:
    catalogue: pd.DataFrame
    """name, category and family, by phecode."""
    diseases: dict[str, Disease]
    onsets: DataFrame
    n_cases: dict[str, int]
    """By disease, in the order asked for."""


def select(
    read: Callable[[Table], DataFrame], request: Request, min_cases: int, stored: Sequence[str] | None = None
) -> Selection:
    """`stored`, if given, is what `--all` means, in place of every phecode with enough cases."""
    phecodes = read(PHECODE)
    catalogue = phecodes.select("phecode", "name", "category", "family").toArrow().to_pandas().set_index("phecode")
    cohorts = [name for name in request.phecodes if name.startswith(COHORT_PREFIX)]
    asked = [*resolve([name for name in request.phecodes if name not in cohorts], catalogue), *cohorts]
    if request.cohort is not None:
        asked.append(f"{COHORT_PREFIX}{request.cohort}")
    if request.every and stored is not None:
        asked += stored
    people = read(PERSON)
    onsets = phecode_onsets(read(PERSON_PHECODE), phecodes, people)
    cohort_names: dict[str, str] = {}
    if any(phecode.startswith(COHORT_PREFIX) for phecode in asked):
        onsets = onsets.unionByName(cohort_onsets(read(COHORT)))
        definitions = read(COHORT_DEFINITION).collect()
        cohort_names = {f"{COHORT_PREFIX}{row.cohort_definition_id}": row.cohort_definition_name for row in definitions}
    counted = onsets if request.every else onsets.where(F.col("phecode").isin(asked))
    n_cases = {row["phecode"]: row["count"] for row in counted.groupBy("phecode").count().collect()}
    for name in [*cohorts, *([] if request.cohort is None else [f"{COHORT_PREFIX}{request.cohort}"])]:
        if name not in n_cases:
            number = name.removeprefix(COHORT_PREFIX)
            raise InputError(f"Cohort {number} has no members. Store it with `phevec cohort {number} QUERY`.")
    if request.every and stored is None:
        asked += [phecode for phecode in sorted(catalogue.index) if n_cases.get(phecode, 0) >= min_cases]
    if not asked:
        raise Unsupported(f"No phecode has {min_cases:,} cases. Lower the setting subtypes.min_cases, or name one.")
    diseases = {phecode: _disease(phecode, catalogue, cohort_names) for phecode in asked}
    return Selection(catalogue, diseases, onsets, {phecode: n_cases.get(phecode, 0) for phecode in asked})


def _disease(phecode: str, catalogue: pd.DataFrame, cohort_names: dict[str, str]) -> Disease:
    if phecode in catalogue.index:
        return Disease(phecode, catalogue.at[phecode, "name"], catalogue.at[phecode, "family"])
    return Disease(phecode, cohort_names.get(phecode) or phecode)
