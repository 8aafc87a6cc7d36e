from dataclasses import replace

import pytest

from phevec.modeling.lineage import parents
from phevec.modeling.serving.self_check import self_check
from phevec.modeling.serving.stand_ins import find_stand_ins
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from tests.modeling.methods.corpora import grouped_people
from tests.modeling.methods.test_contract import trained
from tests.people import histories_of

KNOWN = Vocabulary(
    (UNKNOWN_NAME, "ICD9CM:250.00", "ICD9CM:250.01", "ICD9CM:250.40", "ICD9CM:401"), (0, 50, 20, 90, 70), {}
)
PHECODES = {
    "ICD9CM:250.00": ["250.2", "250"],
    "ICD9CM:250.01": ["250.1", "250"],
    "ICD9CM:250.40": ["250.22", "250.2", "250"],
    "ICD10CM:E11.9": ["250.2", "250"],
    "ICD10CM:E10": ["250.1", "250"],
    "ICD10CM:O24.4": ["649.1", "649"],
}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("ICD10CM:S72.001", ["ICD10CM:S72.00", "ICD10CM:S72.0", "ICD10CM:S72"]),
        ("ICD9CM:E880.9", ["ICD9CM:E880"]),
        ("ICD9CM:E880", []),
        ("ICD10PCS:0DTJ4", ["ICD10PCS:0DTJ", "ICD10PCS:0DT"]),
        ("SNOMED:44054006", []),
    ],
)
def test_parents_end_at_the_category(code, expected):
    assert list(parents(code)) == expected


def test_a_parent_comes_first_and_then_the_commonest_code_of_the_very_phecode():
    codes = ["ICD9CM:401.9", "ICD10CM:E11.9", "ICD10CM:E10.65", "ICD10CM:O24.4", "ICD9CM:250.00"]
    assert find_stand_ins(KNOWN, codes, PHECODES) == {
        "ICD9CM:401.9": ("ICD9CM:401", "parent"),
        "ICD10CM:E11.9": ("ICD9CM:250.00", "phecode"),
        "ICD10CM:E10.65": ("ICD9CM:250.01", "phecode"),
    }


def test_a_code_with_a_stand_in_is_no_longer_unknown():
    vocabulary = replace(KNOWN, stand_ins={"ICD10CM:E11.9": "ICD9CM:250.00"})
    person = histories_of({1: [("2020-01-01", "ICD10CM:E11.9"), ("2020-01-02", "ICD10CM:O24.4")]})
    assert vocabulary.tokenize(person).token.tolist() == [1, 0]
    assert vocabulary.unknown_events(person).tolist() == [1]


def test_a_models_own_figure_is_released_only_if_enough_people_are_behind_it():
    model, people = trained("three-stage"), grouped_people(120, 5)
    names = {estimate.name for estimate in self_check(model, people, 11)}
    assert {"siamese/same_person_auroc", "year_transformer/next_year_recall"} <= names
    # All but the first ten people keep one event, so only these have a next year.
    stop = people.offsets[1:].copy()
    stop[10:] = people.offsets[10:-1] + 1
    names = {estimate.name for estimate in self_check(model, people.take(people.person_id, stop=stop), 11)}
    assert "year_transformer/reconstruction_recall" in names
    assert not any("next_year" in name or "people" in name for name in names)
