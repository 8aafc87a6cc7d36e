"""The catalogue and the long tail as arrays, shared by every chunk of people. Conditions and codes are row numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from phevec.etl.synth.catalogue import Catalogue, Condition, load_catalogue
from phevec.etl.synth.long_tail import rare_conditions

OLDEST = 110
OFFICE_VISIT, EMERGENCY_VISIT, HOSPITAL_STAY = "99213", "99284", "99223"


@dataclass(frozen=True)
class CodeLists:
    """A list of codes for each condition, end to end."""

    codes: np.ndarray
    start: np.ndarray
    length: np.ndarray

    def pick(self, condition: np.ndarray, position: np.ndarray) -> np.ndarray:
        """The code at a position from 0 to 1 in each condition's list."""
        return self.codes[self.start[condition] + (position * self.length[condition]).astype(int)]


class CodeNumbers:
    """Every code that can be written, numbered in order of first mention."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str, str], int] = {}
        self.names: list[str] = []

    def add(self, vocabulary_id: str, code: str, name: str) -> int:
        if (vocabulary_id, code) not in self.numbers:
            self.numbers[vocabulary_id, code] = len(self.names)
            self.names.append(name)
        return self.numbers[vocabulary_id, code]

    def add_procedure(self, code: str) -> int:
        # CPT descriptions are under copyright, so a procedure is named by its number.
        return self.add("HCPCS" if code[0].isalpha() else "CPT4", code, f"Procedure {code}")


class World:
    """The first `n_common` conditions are the catalogue's, and the rest are the long tail."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.groups = catalogue.groups
        common = catalogue.conditions
        self.conditions = conditions = [*common, *rare_conditions(catalogue)]
        self.n_common = len(common)
        self.number = {condition.name: number for number, condition in enumerate(common)}

        self.chronic = np.array([c.chronic for c in conditions])
        self.emergency = np.array([c.emergency for c in conditions])
        self.admission = np.array([c.admission for c in conditions])
        self.is_planted = np.isin(np.arange(len(conditions)), [self.number[d.condition] for d in catalogue.planted])
        # By condition, sex (1 is female) and year of age.
        self.age_profile = np.stack([_age_profile(c) for c in conditions])
        self.rate = self.age_profile * np.array([c.rate / 1000 for c in conditions], np.float32)[:, None, None]

        self.system = np.unique([c.system for c in common], return_inverse=True)[1]
        self.site_factor = np.array([[s.prevalence.get(c.system, 1) for s in catalogue.sites] for c in common])
        self.log_mortality = sparse.csr_array(np.log([[c.mortality for c in common]]), dtype=np.float32)
        ratios = [[effect.after.get(cause.name, 1) for cause in common] for effect in common]
        self.log_risk = sparse.csr_array(np.log(ratios), dtype=np.float32)

        self.vocabulary = words = CodeNumbers()
        self.icd9 = _code_lists([[words.add("ICD9CM", code, _title(c)) for code in c.icd9] for c in conditions])
        self.icd10 = _code_lists([[words.add("ICD10CM", code, _title(c)) for code in c.icd10] for c in conditions])
        self.tests = _code_lists([[words.add_procedure(code) for code in c.tests] for c in conditions])
        self.treatment = _code_lists([[words.add_procedure(code) for code in c.treatment] for c in conditions])
        self.visit_codes = [words.add_procedure(code) for code in (OFFICE_VISIT, EMERGENCY_VISIT, HOSPITAL_STAY)]

    def of_sites(self, field: str) -> np.ndarray:
        return np.array([getattr(site, field) for site in self.catalogue.sites])


@cache
def load_world() -> World:
    return World(load_catalogue())


def _age_profile(condition: Condition) -> np.ndarray:
    by_age = np.interp(np.arange(OLDEST + 1), condition.ages, [0, 1, 0]) ** 1.5
    return np.outer([condition.sex != "female", condition.sex != "male"], by_age).astype(np.float32)


def _code_lists(lists: Sequence[Sequence[int]]) -> CodeLists:
    length = np.array([len(codes) for codes in lists])
    return CodeLists(np.array([code for codes in lists for code in codes]), np.cumsum(length) - length, length)


def _title(condition: Condition) -> str:
    name = condition.name.replace("_", " ")
    return name[0].upper() + name[1:]
