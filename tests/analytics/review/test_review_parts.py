import csv
import io
from datetime import date

from phevec.analytics.review.chart import Chart, Place
from phevec.analytics.review.records import Records
from phevec.analytics.review.selection import Selection
from phevec.analytics.review.worklist import worklist_csv
from phevec.etl.sources.person_ids import read_person_ids
from tests.small_tables import database_of

MAY, JUNE = date(2020, 5, 1), date(2020, 6, 1)


def test_a_record_names_each_entry_and_gives_a_test_its_value_unit_and_result(tmp_path):
    tables = {
        "person": ("person_id, birth_date, death_date", [(1, date(1950, 5, 15), JUNE), (2, date(1960, 1, 1), None)]),
        "visit": ("person_id, start_date, end_date, kind", [(1, MAY, JUNE, "inpatient")]),
        "code_event": (
            "person_id, event_date, vocabulary_id, code, value, unit",
            [
                (1, MAY, "LAB", "5.HIGH", 250.0, "8840"),
                (1, JUNE, "LAB", "5.NORMAL", 90.5, "8840"),
                (1, JUNE, "LAB", "6", 4.0, "9998"),
                (1, JUNE, "LAB", "7", 1.0, "9999"),
                (1, MAY, "DRUG", "4", None, None),
                (1, MAY, "ICD10CM", "I10", None, None),
            ],
        ),
        "code_name": (
            "vocabulary_id, code, name, is_diagnosis",
            [
                ("LAB", "5", "Glucose", False),
                ("LAB", "5.HIGH", "Glucose: high", False),
                ("LAB", "5.NORMAL", "Glucose: normal", False),
                ("LAB", "6", "Potassium", False),
                ("LAB", "7", None, False),
                ("UNIT", "9998", "per day", False),
                ("DRUG", "4", "Metformin", False),
            ],
        ),
    }
    with database_of(tmp_path, **tables) as db:
        people = db.sql("SELECT *, person_id AS number FROM {person}")
        entries = db.sql("SELECT 1 AS person_id, {day} AS cohort_start_date, {day} AS cohort_end_date", day=MAY)
        records = Records(db, Selection("", people, entries, []), {"ICD10CM:I10": "Hypertension"}.get, JUNE)
    columns = ("day", "age", "kind", "name", "value", "unit", "result")
    assert [tuple(row[name] for name in columns) for row in records.entries[1]] == [
        (JUNE, 70, "death", "Died", None, None, None),
        (JUNE, 70, "test", "Glucose", 90.5, "mg/dl", "normal"),
        (JUNE, 70, "test", "LAB:7", 1.0, "(unit 9999)", None),
        (JUNE, 70, "test", "Potassium", 4.0, "per day", None),
        (MAY, 69, "cohort", "Enters the cohort", None, None, None),
        (MAY, 69, "visit", "Hospital stay", None, None, None),
        (MAY, 69, "diagnosis", "Hypertension", None, None, None),
        (MAY, 69, "drug", "Metformin", None, None, None),
        (MAY, 69, "test", "Glucose", 250.0, "mg/dl", "high"),
    ]
    assert [row["values"] for row in records.summary[1] if row["name"] == "Glucose"] == [[90.5, 250.0]]
    assert (records.entries[2], [person["age"] for person in records.people]) == ([], [70, None])


def test_a_period_that_is_left_open_gives_the_age_at_the_end_of_the_data(tmp_path):
    tables = {
        "person": ("person_id, birth_date", [(1, date(1950, 5, 15))]),
        "observation_period": ("person_id, start_date, end_date", [(1, MAY, date.max)]),
    }
    with database_of(tmp_path, **tables) as db:
        people = db.sql("SELECT *, person_id AS number FROM {person}")
        entries = db.sql("SELECT 1 AS person_id, {day} AS cohort_start_date, {day} AS cohort_end_date", day=MAY)
        (person,) = Records(db, Selection("", people, entries, []), {}.get, JUNE).people
    assert (person["age"], person["aged_on"]) == (70, JUNE)


def test_a_spreadsheet_changes_no_id_and_runs_no_name_in_a_worklist(tmp_path):
    ids = [-9223372036854775807, 7]
    columns = dict.fromkeys(("sex", "year_of_birth", "death_date", "entered", "last_event", "n_events", "n_visits"))
    about = {"analysis_id": "a", "model_id": "svd/1", "label": "", "group": 1, "n_groups": 2, "known_by": MAY}
    charts = [
        Chart(
            columns | {"person_id": one, "number": 1},
            [],
            [Place(person_id=one, phecode="1", disease="=1+1;@x", **about)],
        )
        for one in ids
    ]
    (tmp_path / "worklist.csv").write_bytes(content := worklist_csv(charts))
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert [row["person_id"] for row in rows] == ["'-9223372036854775807", "'7"]
    assert rows[0]["subtypes"] == "'=1+1;'@x: subtype 1 of 2"
    assert read_person_ids((), tmp_path / "worklist.csv", "") == ids
