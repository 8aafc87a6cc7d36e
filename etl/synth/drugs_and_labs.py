"""Prescriptions and laboratory results for some chronic conditions, and the vocabulary that goes with them.

A result leaves its range two years before the condition is first coded, which no diagnosis shows.
"""

import numpy as np
import pyarrow as pa

from phevec.etl.synth.disease import Episodes
from phevec.etl.synth.people import People
from phevec.etl.synth.records import Records
from phevec.etl.synth.schemas import SCHEMAS, make_table
from phevec.etl.synth.tables import EHR, IDS_PER_PERSON, concept_table
from phevec.etl.synth.timeline import NEVER, days
from phevec.etl.synth.world import World

CONDITIONS = {
    "type_2_diabetes": 1,
    "hypertension": 1,
    "hyperlipidemia": 1,
    "hypothyroidism": -1,
    "heart_failure": 1,
    "depression": -1,
}
"""Each with the direction in which its test moves."""
# Standard concepts lie under two billion, and OMOP has given out none this high. Condition `n` has each plus `n`.
INGREDIENT, TABLET, COMBINATION, TEST = (1_900_000_000 + 100 * kind for kind in range(4))

_MG_PER_DL, _MMOL_PER_L = 8840, 8753
_MEAN, _SPREAD, _SHIFT, _PER_MMOL = 100, 10, 25, 18
_WARNING_YEARS = 2
_TESTED_SHARE, _PRESCRIBED_SHARE, _COMBINED_SHARE = 0.3, 0.4, 0.2


def drug_and_lab_tables(
    world: World, people: People, person_id: np.ndarray, episodes: Episodes, records: Records, rng: np.random.Generator
) -> dict[str, pa.Table]:
    onset = np.full((len(people), len(CONDITIONS)), NEVER)
    for column, name in enumerate(CONDITIONS):
        own = episodes.condition == world.number[name]
        np.minimum.at(onset[:, column], episodes.person[own], episodes.day[own])
    days_ill = records.visit_start[:, None] - onset[records.visit_person]
    first_id = (person_id[0] - 1) * IDS_PER_PERSON + 1

    def table(name: str, stem: str, date_column: str, visit: np.ndarray, **columns: object) -> pa.Table:
        shared = {
            f"{name}_id": first_id + np.arange(len(visit)),
            "person_id": person_id[records.visit_person[visit]],
            date_column: records.visit_start[visit],
            f"{stem}_type_concept_id": EHR,
            "visit_occurrence_id": first_id + visit,
        }
        return make_table(SCHEMAS[name], len(visit), **shared, **columns)

    visit, condition = np.nonzero((days_ill >= 0) & (rng.random(days_ill.shape) < _PRESCRIBED_SHARE))
    product = np.where(rng.random(len(visit)) < _COMBINED_SHARE, COMBINATION, TABLET) + condition
    drugs = table(
        "drug_exposure",
        "drug",
        "drug_exposure_start_date",
        visit,
        drug_concept_id=product,
        drug_exposure_end_date=records.visit_start[visit],
    )

    visit, test = np.nonzero(np.repeat(rng.random((len(days_ill), 1)) < _TESTED_SHARE, len(CONDITIONS), axis=1))
    shift = np.array(list(CONDITIONS.values()))[test] * (days_ill[visit, test] >= -days(_WARNING_YEARS))
    # The first site gives ranges, and the second uses another unit.
    site = people.site[records.visit_person[visit]]
    value = rng.normal(_MEAN + _SHIFT * shift, _SPREAD) / np.where(site == 1, _PER_MMOL, 1)
    low, high = (pa.array(np.full(len(site), _MEAN + side * 2.0 * _SPREAD), mask=site != 0) for side in (-1, 1))
    results = {
        "measurement_concept_id": TEST + test,
        "value_as_number": value.round(2),
        "unit_concept_id": np.where(site == 1, _MMOL_PER_L, _MG_PER_DL),
        "range_low": low,
        "range_high": high,
    }
    return {
        "drug_exposure": drugs,
        "measurement": table("measurement", "measurement", "measurement_date", visit, **results),
    }


def drug_and_lab_vocabulary() -> dict[str, pa.Table]:
    """A combination holds its own condition's ingredient and the next one's."""
    kinds = {
        INGREDIENT: ("ingredient", "Drug", "Ingredient"),
        TABLET: ("tablet", "Drug", "Clinical Drug"),
        COMBINATION: ("combination", "Drug", "Clinical Drug"),
        TEST: ("test", "Measurement", "Lab Test"),
    }
    concepts = [
        (first + number, f"Synthetic {word} for {name}", domain, "Synthetic", kind, "S", f"{word}-{number}")
        for first, (word, domain, kind) in kinds.items()
        for number, name in enumerate(CONDITIONS)
    ]
    own = np.arange(len(CONDITIONS))
    ancestors = make_table(
        SCHEMAS["concept_ancestor"],
        4 * len(own),
        ancestor_concept_id=INGREDIENT + np.concatenate([own, own, own, np.roll(own, -1)]),
        descendant_concept_id=np.concatenate([first + own for first in (INGREDIENT, TABLET, COMBINATION, COMBINATION)]),
    )
    return {"concept": concept_table(concepts), "concept_ancestor": ancestors}
