"""A request's row becomes what the build would have stored."""

from datetime import date
from types import SimpleNamespace

import pyarrow as pa
import pytest

from phevec.analytics.serving.patients import PatientReader
from phevec.analytics.serving.signature import COLUMNS
from phevec.errors import InputError
from phevec.modeling.serving.request import rows_of
from phevec.modeling.vocabulary import Vocabulary
from tests.people import histories_of

DAY = "2020-01-01"
TABLES = {
    "phecode_map": pa.table({"vocabulary_id": ["ICD10CM"], "code": ["E11.9"]}),
    "measurement_range": pa.table(
        {"concept_id": [1, 1], "unit": ["8840", "mg%"], "low": [70.0, 70.0], "high": [140.0, 200.0]}
    ),
}


def read(codes, **columns):
    vocabulary = Vocabulary.fit([histories_of({1: [(DAY, "ICD10CM:E11.9"), (DAY, "LAB:1.HIGH")]})], 1)
    package = SimpleNamespace(tables=TABLES, description=SimpleNamespace(unbuilt=("DRUG",)))
    (row,) = rows_of({"codes": codes, "dates": [DAY] * len(codes), "index_date": DAY} | columns, COLUMNS)
    return PatientReader(vocabulary, package).read(row)


@pytest.mark.parametrize(
    ("code", "columns", "stored"),
    [
        ("LAB:1", {"values": [141], "units": ["mg/dL"]}, ("LAB:1.HIGH", 141)),
        ("LAB:1", {"values": [141], "units": [8840]}, ("LAB:1.HIGH", 141)),
        ("LAB:1", {"values": [141], "units": ["MG%"]}, ("LAB:1.NORMAL", 141)),
        ("LAB:1", {"values": [140], "units": ["mg/dL"]}, ("LAB:1.NORMAL", 140)),
        ("LAB:1", {"values": [141], "units": ["mg/dL"], "range_lows": [150]}, ("LAB:1.LOW", 141)),
        ("LAB:1", {"values": [9], "units": [8840], "range_lows": [0], "range_highs": [0]}, ("LAB:1.LOW", 9)),
        ("LAB:1", {"values": [9], "units": ["mmol/L"]}, ("LAB:1", 9)),
        ("LAB:1", {"values": [9999], "units": ["mg/dL"]}, ("LAB:1", None)),
        ("lab:1.normal", {"values": [141], "units": ["mg/dL"]}, ("LAB:1.NORMAL", 141)),
    ],
)
def test_a_test_gets_its_level_from_its_own_range_or_else_the_warehouses(code, columns, stored):
    assert [(event.code, event.value) for event in read([code], **columns).events] == [stored]


def test_of_one_days_numbers_the_lower_median_stays_with_its_own_level():
    patient = read(["LAB:1"] * 4, values=[200, 100, 60, 120], units=["mg/dl"] * 4)
    assert {one.code: one.value for one in patient.events} == {
        "LAB:1.HIGH": None,
        "LAB:1.NORMAL": 100,
        "LAB:1.LOW": None,
    }


def test_what_the_warehouse_would_not_have_seen_is_left_out_and_doubts_are_noted():
    patient = read(["ICD10CM:E11.9", "DRUG:5", "ICD10CM:E11.9", "ICD10CM:E1199"], dates=[DAY, DAY, "2020-01-02", DAY])
    assert [(one.day, one.code) for one in patient.events] == [
        (date(2020, 1, 1), code) for code in ("ICD10CM:E11.9", "ICD10CM:E11.99")
    ]
    assert [(note.split()[0], note.split()[-1]) for note in patient.notes] == [
        ("Left", "1."),
        ("Left", "2."),
        ("Unknown", "3."),
        ("Without", "3."),
    ]


def test_a_trait_that_is_not_given_differs_from_one_that_is_unknown():
    assert read([], sex="U").lacks(["sex"]) is None
    assert read([], sex="F").traits == {"sex": "female"}
    assert read([], sex="F").lacks(["birth_date", "sex", "race"]).startswith("needs birth_date and race")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sex": 2}, "female, male or unknown"),
        ({"birth_date": "2021-01-01"}, "before the year of its birth_date"),
        ({"birthdate": DAY}, "birth_date spelled so"),
        ({"admissions": [DAY], "discharges": ["2019-01-01"]}, "discharges before"),
        ({"admissions": [DAY], "visit_kinds": ["ward"]}, "one of inpatient, emergency"),
        ({"cohort_ids": [1]}, "lacks one of its cohort_starts"),
        ({"on_admission": ["perhaps"]}, "true, false or None"),
    ],
)
def test_a_bad_row_is_explained(columns, message):
    with pytest.raises(InputError, match=message):
        read(["ICD10CM:E11.9"], **columns)
