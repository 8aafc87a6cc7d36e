"""The CDMs on which every command is timed: public ones, and synthetic ones of awkward shapes."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

import phevec
from benchmarks.populations import write_copies
from phevec.etl.phecodes.maps import load_map
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.synth.schemas import SCHEMAS, make_table
from phevec.etl.synth.timeline import ICD10_FROM, LAST_DAY, day_of

_ORDINARY_PEOPLE, _FIRST_ADDED_ID = 2000, 1_000_001
_ADDED_EVENTS, _CONCEPTS, _TESTS = 1_000_000, 6_000_000, 3000


@dataclass(frozen=True)
class Input:
    write: Callable[[Path], None]
    """Fills a folder with `cdm/`."""
    person: int | None = None
    """Whom to ask about. By default, whoever has the most diagnoses."""
    task: str = "onset"
    phecode: str = "250.2"
    vocabulary: str = "ICD10CM"
    code: str = "E11.9"
    outcome: str = "phecode:401"

    def folder(self, place: Path) -> Path:
        """It is written once."""
        if not place.exists():
            shutil.rmtree(draft := place.with_suffix(".draft"), ignore_errors=True)
            self.write(draft)
            draft.rename(place)
        return place


def _public(name: str, folder: Path) -> None:
    """Where a set has no care sites, its people are dealt into two, so that one can be left out."""
    source = Path(os.environ["PHEVEC_TEST_DATA"], name)
    (cdm := folder / "cdm").mkdir(parents=True)
    for file in source.glob("*.parquet"):
        shutil.copyfile(file, cdm / file.name)
    people = pq.read_table(cdm / "person.parquet")
    if "care_site_id" not in people.column_names or people["care_site_id"].null_count == len(people):
        others = people.select([name for name in people.column_names if name != "care_site_id"])
        pq.write_table(others.append_column("care_site_id", [np.arange(len(people)) % 2 + 1]), cdm / "person.parquet")


def _long_histories(folder: Path) -> None:
    """1,000 people with 1,000 diagnoses each, over 60 years."""
    _add_diagnoses(folder, people=1000, years=60, n_codes=2000)


def _giant(folder: Path) -> None:
    """One person with a million diagnoses."""
    _add_diagnoses(folder, people=1, years=10, n_codes=20_000)


def _large_vocabulary(folder: Path) -> None:
    """Every ICD-10-CM code of the phecode map is in use, and CONCEPT is as Athena ships it: 6M rows in one file."""
    _add_diagnoses(folder, people=10_000, years=5, n_codes=None)
    columns = ["concept_id", "concept_name", "domain_id", "vocabulary_id", "concept_class_id", "concept_code"]
    own = pq.read_table(folder / "cdm" / "concept", columns=columns)
    icd = load_map(PhecodeSettings()).links.group_by(["vocabulary_id", "code"]).aggregate([])
    number = pa.array(np.arange(_CONCEPTS - len(own)) + 100_000_000, pa.int32())
    text, others = number.cast(pa.string()), len(number) - len(icd)
    filler = {
        "concept_id": number,
        "concept_name": pc.binary_join_element_wise("A concept with a name of about the usual length", text, " "),
        "domain_id": pa.repeat("Drug", len(number)),
        "vocabulary_id": pa.chunked_array([*icd["vocabulary_id"].chunks, pa.repeat("RxNorm Extension", others)]),
        "concept_class_id": pa.repeat("Branded Drug", len(number)),
        "concept_code": pa.chunked_array([*icd["code"].chunks, text[len(icd) :]]),
    }
    options = csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
    named = own.set_column(1, "concept_name", pc.replace_substring(own["concept_name"], '"', ""))
    csv.write_csv(pa.concat_tables([named, pa.table(filler, own.schema)]), folder / "cdm" / "CONCEPT.csv", options)
    shutil.rmtree(folder / "cdm" / "concept")


def _many_tests(folder: Path) -> None:
    """5,000 people with 200 results each, of 3,000 tests that have no ranges."""
    person, day = _add_people(folder, people=5000, years=5)
    random = np.random.default_rng(1)
    test = (_TESTS * random.random(len(day)) ** 2).astype(int)
    results = {"measurement_concept_id": 1_800_000_000 + test, "value_as_number": random.normal(10 + test, 3).round(2)}
    _add(folder, "measurement", person_id=person, measurement_date=day, unit_concept_id=8840, **results)


def _add_diagnoses(folder: Path, people: int, years: int, n_codes: int | None) -> None:
    """Drawn evenly from the phecode map's codes, in the revision of ICD that held on the day."""
    person, day = _add_people(folder, people, years)
    random, links = np.random.default_rng(1), load_map(PhecodeSettings()).links
    icd9, icd10 = (
        random.choice(random.permutation(np.unique(rows["code"].to_numpy()))[:n_codes], len(day))
        for rows in (links.filter(pc.field("vocabulary_id") == name) for name in ("ICD9CM", "ICD10CM"))
    )
    codes = np.where(day < day_of(ICD10_FROM), icd9, icd10)
    _add(folder, "condition_occurrence", person_id=person, condition_start_date=day, condition_source_value=codes)


def _add_people(folder: Path, people: int, years: int) -> tuple[np.ndarray, np.ndarray]:
    """Beside ordinary synthetic people. Returns the person and the day of each of their million events."""
    phevec.synth(folder / "cdm", persons=_ORDINARY_PEOPLE, drugs_and_labs=True)
    ids, first_day = np.arange(people) + _FIRST_ADDED_ID, LAST_DAY - 365 * years
    _add(folder, "person", person_id=ids, year_of_birth=1950, gender_concept_id=8532)
    period = {"observation_period_start_date": [first_day] * people, "observation_period_end_date": [LAST_DAY] * people}
    _add(folder, "observation_period", person_id=ids, **period)
    days = np.random.default_rng(0).integers(first_day, LAST_DAY, _ADDED_EVENTS)
    return np.repeat(ids, _ADDED_EVENTS // people), days


def _add(folder: Path, table: str, person_id: np.ndarray, **columns: object) -> None:
    rows = make_table(SCHEMAS[table], len(person_id), person_id=person_id, **columns)
    pq.write_table(rows, folder / "cdm" / table / "added.parquet")


SHAPES = {"long": _long_histories, "vocabulary": _large_vocabulary, "tests": _many_tests, "giant": _giant}
INPUTS = {
    "meps_b": Input(partial(_public, "meps_b"), phecode="250", vocabulary="ICD9CM", code="250"),
    "meps_a": Input(partial(_public, "meps_a"), phecode="250", vocabulary="ICD9CM", code="250"),
    "nhanes": Input(partial(_public, "nhanes"), task="outcomes", phecode="250", outcome="death"),
    "nhds": Input(
        partial(_public, "nhds"), task="phenotyping", phecode="153", vocabulary="ICD9CM", code="428.0", outcome="death"
    ),
    "large": Input(lambda folder: write_copies(folder / "cdm", 100_000, years=3), phecode="153"),
    **{name: Input(write, person=_FIRST_ADDED_ID) for name, write in SHAPES.items()},
}
