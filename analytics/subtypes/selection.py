"""Which diseases `phevec subtypes` analyses, and who their cases are."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from phevec.analytics.subtypes.cases import Disease
from phevec.analytics.subtypes.diseases import resolve
from phevec.errors import InputError, SettingsError, Unsupported
from phevec.query.in_process import view
from phevec.warehouse.database import Database, Relation, constant
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import PERSON, PERSON_PHECODE, PHECODE
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION

log = logging.getLogger(__name__)

COHORT_PREFIX = "cohort:"

# One code makes a case, unless the person is recorded as the wrong sex for the phecode.
_PHECODE_ONSETS = """SELECT phecode, person_id, first_date AS onset_date
FROM {held} JOIN {people} USING (person_id) ANTI JOIN {wrong_sex} USING (phecode, sex)"""
_COHORT_ONSETS = """SELECT {prefix} || cohort_definition_id AS phecode, subject_id, min(cohort_start_date)
FROM {members} GROUP BY cohort_definition_id, subject_id"""


@dataclass(frozen=True)
class Request:
    phecodes: Sequence[str]
    cohort: int | None = None
    every: bool = False
    assign: bool = False
    """Apply the subtypes that are stored with the model."""
    pinned: str | None = None
    """Or those that an earlier job pinned under this name."""
    outcomes: Sequence[str] = ()
    """Without any, `assign` keeps those of each disease's last analysis."""

    def __post_init__(self) -> None:
        if not (self.phecodes or self.every or self.cohort is not None):
            raise SettingsError("Name a phecode, such as 153 or 'colorectal cancer', or give --cohort ID or --all.")


@dataclass(frozen=True)
class Selection:
    db: Database
    read: Callable[[Table], Relation]
    """Gives the tables that the cases come from."""
    catalogue: pd.DataFrame
    """name, category and family, by phecode."""
    onsets: Relation
    diseases: dict[str, Disease]
    """By phecode, in the order asked for."""
    n_cases: dict[str, int]

    def with_cases(self) -> Self:
        """Without the phecodes that nobody has. It refuses if that leaves none."""
        found = {phecode: disease for phecode, disease in self.diseases.items() if self.n_cases[phecode]}
        if lacking := ", ".join(
            f"{one.phecode} ({one.name})" for one in self.diseases.values() if one.phecode not in found
        ):
            if not found:
                raise InputError(f"This build has no case of {lacking}. The view person_phecode shows who has what.")
            log.warning("Left out, because this build has no case: %s", lacking)
        return replace(self, diseases=found)


def select(
    db: Database,
    request: Request,
    min_cases: int,
    stored: Sequence[str] | None = None,
    read: Callable[[Table], Relation] | None = None,
) -> Selection:
    """`stored` is what `--all` means, in place of every phecode with enough cases. `read` can leave people out."""
    read = read or db.read
    catalogue = db.read(PHECODE).select("phecode, name, category, family").df().set_index("phecode").sort_index()
    cohorts = [name for name in request.phecodes if name.startswith(COHORT_PREFIX)]
    asked = resolve([name for name in request.phecodes if name not in cohorts], catalogue)
    cohorts += [] if request.cohort is None else [f"{COHORT_PREFIX}{request.cohort}"]
    asked += [*cohorts, *(stored if request.every and stored else ())]
    onsets = db.sql(_PHECODE_ONSETS, held=read(PERSON_PHECODE), people=read(PERSON), wrong_sex=view(db, "wrong_sex"))
    cohort_names = {}
    if any(phecode.startswith(COHORT_PREFIX) for phecode in asked):
        onsets = onsets.union(db.sql(_COHORT_ONSETS, prefix=COHORT_PREFIX, members=read(COHORT)))
        definitions = read(COHORT_DEFINITION).select("cohort_definition_id, cohort_definition_name").fetchall()
        cohort_names = {f"{COHORT_PREFIX}{number}": name for number, name in definitions}
    counted = onsets if request.every else onsets.filter(f"phecode IN {constant(asked)}")
    n_cases = dict(counted.aggregate("phecode, count(*)").fetchall())
    if empty := [name.removeprefix(COHORT_PREFIX) for name in cohorts if name not in n_cases]:
        raise InputError(f"Cohort {empty[0]} has no members. Store it with `phevec cohort {empty[0]} QUERY`.")
    if request.every and stored is None:
        asked += [phecode for phecode in catalogue.index if n_cases.get(phecode, 0) >= min_cases]
    if not asked:
        raise Unsupported(f"No phecode has {min_cases:,} cases. Lower the setting subtypes.min_cases, or name one.")
    diseases = {
        phecode: Disease(phecode, *catalogue.loc[phecode, ["name", "family"]])
        if phecode in catalogue.index
        else Disease(phecode, cohort_names.get(phecode) or phecode)
        for phecode in asked
    }
    return Selection(db, read, catalogue, onsets, diseases, {phecode: n_cases.get(phecode, 0) for phecode in asked})
