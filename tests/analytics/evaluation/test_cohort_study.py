"""Who is in a study and how they are followed, on tables small enough to check by eye. Everyone enters in 2015."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER
from phevec.analytics.evaluation.studies.people import fates
from phevec.analytics.evaluation.studies.question import RecordedStudy, question_from, require_study_name
from phevec.analytics.evaluation.tasks.cohort_study import STUDY, in_words, prepare_study
from phevec.analytics.evaluation.tasks.outcome import CENSORED, EVENT, Death, Outcome, follow
from phevec.errors import SettingsError, Unsupported
from tests.analytics.evaluation.cohorts import data_of, drawn, settings, studied
from tests.analytics.evaluation.studies import COUNTS, DEMOGRAPHICS

ENTRY = date(2015, 6, 1)
PEOPLE = {
    "stays": {},
    "next day": {"strokes": [1]},
    "at the horizon": {"strokes": [100]},
    "a day late": {"strokes": [101]},
    "on entry": {"strokes": [0]},
    "before and after": {"strokes": [-30, 50]},
    "leaves": {"until": 99},
    "leaves at the horizon": {"until": 100},
    "leaves at once": {"until": 0},
    "leaves and has it": {"until": 20, "strokes": [50]},
    "dies": {"until": 40, "death": 40},
    "dies on entry": {"until": 0, "death": 0},
    "gone": {"until": -1},
    "newcomer": {"since": -10},
    "no history": {"history": 5},
    "twice": {"entries": [0, 200], "strokes": [250]},
    "late stroke": {"strokes": [400]},
    "late death": {"until": 400, "death": 400},
}
NAMES, TWIN = list(PEOPLE), 100


def day(offset):
    return None if offset is None else ENTRY + timedelta(offset)


@pytest.fixture(scope="module")
def data():
    """Each person stands in it twice, once for training and once for testing."""
    everyone = {number + twin: PEOPLE[name] for number, name in enumerate(NAMES) for twin in (0, TWIN)}
    traits = dict.fromkeys(("sex", "race", "ethnicity", "deprivation", "site"), "unknown")
    tables = {
        "person": [
            traits
            | {
                "person_id": n,
                "birth_date": date(1950, 1, 1),
                "death_date": day(one.get("death")),
                "split": "test" if n >= TWIN else "train",
            }
            for n, one in everyone.items()
        ],
        "observation_period": [
            {"person_id": n, "start_date": day(one.get("since", -1000)), "end_date": day(one.get("until", 400))}
            for n, one in everyone.items()
        ],
        "code_event": [
            {"person_id": n, "event_date": day(offset), "vocabulary_id": "V", "code": code}
            for n, one in everyone.items()
            for offset, code in [
                (one.get("history", -5), "cough"),
                *((offset, "stroke") for offset in one.get("strokes", ())),
            ]
        ],
        "cohort": [
            {
                "cohort_definition_id": 1,
                "subject_id": n,
                "cohort_start_date": day(offset),
                "cohort_end_date": day(offset + 10),
            }
            for n, one in everyone.items()
            for offset in one.get("entries", [0])
        ],
        "phecode": [{"phecode": "433", "name": "Stroke", "sex": "both", "family": "433"}],
        "phecode_map": [{"vocabulary_id": "V", "code": "stroke", "phecode": "433"}],
    }
    with data_of(**{name: pd.DataFrame(rows) for name, rows in tables.items()}) as found:
        yield found


def tiny(**question):
    asked = settings(**{"outcomes": ("phecode:433",), "days": (100,)} | question)
    return asked.model_copy(update={"min_train_cases": 1, "min_test_cases": 1})


def by_label(data, **question):
    study = prepare_study(data, None, tiny(**question))[0].study
    labels = np.where(study.scored(0), study.labels.values[:, 0], 9)
    found = pd.Series([NAMES[person % TWIN] for person in study.rows["person_id"]])[study.rows["split"] == "test"]
    return study, {kind: found[labels[found.index] == kind].tolist() for kind in (CASE, CONTROL, NEITHER)}


def test_leavers_are_censored_and_the_dead_are_controls(data):
    _, found = by_label(data)
    assert found[CASE] == ["next day", "at the horizon", "twice"]
    assert found[NEITHER] == ["leaves", "leaves at once", "leaves and has it"]
    assert {"stays", "a day late", "leaves at the horizon", "dies", "twice"} <= set(found[CONTROL])


def test_attrition_counts_people_and_entries_step_by_step(data):
    study, _ = by_label(data, washout_days=365, first_entry=True)
    assert [tuple(step) for step in study.attrition] == [
        ("people in Cohort 1", 0, 36, 38),
        ("not the person's first entry", 0, 36, 36),
        ("died on or before the index date", 2, 34, 34),
        ("not in observation on the index date", 2, 32, 32),
        ("observed for fewer than 365 days", 2, 30, 30),
        ("no code up to the index date", 2, 28, 28),
    ]
    assert tuple(study.labels.attrition[study.labels.targets[0]][1]) == ("had it by the index date", 4, 24, 24)


def test_earlier_outcomes_can_be_kept(data):
    _, found = by_label(data, keep_earlier_outcomes=True)
    assert "before and after" in found[CASE]
    assert "on entry" in found[CONTROL]


def test_an_outcome_before_the_time_at_risk_makes_no_case_and_removes_nobody(data):
    study, found = by_label(data, start_day=30)
    assert study.labels.targets[0].name == "Stroke within 100 days, from day 30"
    assert dict(fates(study, 0, Disclosure(1)))["Had it before the time at risk"][-1] == "1"
    assert found[CASE] == ["at the horizon", "twice"]
    assert "next day" in found[CONTROL]


def test_each_entry_has_the_history_of_its_own_date(data):
    prepared = prepare_study(data, None, tiny())[0]
    histories = pa.Table.from_batches(prepared.histories()).to_pandas()
    pd.testing.assert_frame_equal(
        histories[["person_id", "index_date"]], prepared.study.rows[["person_id", "index_date"]]
    )
    assert (histories["dates"].map(max) <= histories["index_date"]).all()


def test_members_are_scored_from_their_latest_entry_until_they_have_the_outcome(data):
    people, ruled_out = STUDY.to_score(data, ["phecode:433@100"], day(60), tiny())
    left = {
        NAMES[person % TWIN] for (person,) in people.join(ruled_out, "person_id", "anti").select("person_id").fetchall()
    }
    assert left == {
        "stays",
        "at the horizon",
        "a day late",
        "leaves",
        "leaves at the horizon",
        "newcomer",
        "twice",
        "late stroke",
        "late death",
    }
    later = STUDY.to_score(data, ["phecode:433@100"], day(205), tiny()).people
    assert set(later.select("person_id % 100, index_date").fetchall()) == {(NAMES.index("twice"), day(200))}


@pytest.mark.parametrize(
    ("question", "error", "said"),
    [
        ({"days": (2000,)}, Unsupported, "no follow-up"),
        ({"outcomes": ("emergency-visit",)}, Unsupported, "no visits in the data"),
        ({"outcomes": ("cohort:1",)}, Unsupported, "--keep-earlier-outcomes"),
        ({"outcomes": ("death",), "days": (30,)}, Unsupported, "no cases"),
        ({"outcomes": ("phecode:4",)}, SettingsError, "has no 4"),
        ({"target": 5}, SettingsError, "nobody in cohort 5"),
    ],
)
def test_a_question_that_the_data_cannot_answer_is_refused_with_its_reason(data, question, error, said):
    with pytest.raises(error, match=said):
        prepare_study(data, None, tiny(**question))


def test_where_periods_end_at_the_last_contact_the_living_are_followed_for_as_long_as_the_dead():
    person = np.arange(200)
    last = [day(int(offset)) for offset in person]
    deaths = [last[number] + timedelta(30) if number % 2 else None for number in person]
    periods = pd.DataFrame({"person_id": person, "start_date": ENTRY, "end_date": last})
    with data_of(person=pd.DataFrame({"person_id": person, "death_date": deaths}), observation_period=periods) as data:
        times = follow(data, pd.DataFrame({"person_id": [10, 11], "index_date": ENTRY}), Death())
    assert (times.days.tolist(), times.status.tolist()) == ([40, 41], [CENSORED, EVENT])


@pytest.mark.parametrize(("on_admission", "is_seen"), [(False, False), (True, True)])
def test_a_discharge_code_dated_at_admission_does_not_give_away_a_death_in_hospital(on_admission, is_seen):
    random = np.random.default_rng(0)
    tables = drawn(np.zeros((3000, 1)), random.integers(0, 3000, 3000), 1e-9, 0.01, 1e-9)
    admitted = tables["cohort"].query("cohort_definition_id == 1")["cohort_start_date"]
    discharged = np.minimum(admitted + pd.Timedelta(days=20), tables["observation_period"]["end_date"])
    dies = tables["person"]["death_date"] == discharged
    palliative = tables["code_event"][dies].assign(code="palliative", on_admission=on_admission)
    tables["code_event"] = pd.concat(
        [tables["code_event"].assign(event_date=admitted - pd.Timedelta(days=9)), palliative]
    )
    tables["visit"] = pd.DataFrame(
        {"person_id": np.arange(3000), "start_date": admitted, "end_date": discharged, "kind": "inpatient"}
    )
    own = settings(outcomes=("death",), days=(20,))
    with data_of(**tables) as data:
        histories = pa.Table.from_batches(prepare_study(data, None, own)[0].histories())
        at_discharge = data.db.keep(
            pa.table({"person_id": np.arange(3000), "index_date": pa.array(discharged.dt.date)})
        )
        assert len(data.known_events(at_discharge).filter("code = 'palliative'")) == dies.sum() > 300
    seen = np.array([["V:palliative" in codes] for codes in histories["codes"].to_pylist()])
    comparison = studied(tables, seen, own, [COUNTS, DEMOGRAPHICS])
    assert comparison.mean_auroc(COUNTS)[0] == pytest.approx(1 if is_seen else 0.5, abs=0.05)


def test_a_question_is_put_in_order_and_a_name_alone_asks_the_last_again():
    asked = question_from(
        "af", {"target": 1, "outcomes": [" Death", "cohort:02", "death"], "days": [1826, 30, 30]}, None
    )
    assert (asked.outcomes, asked.days, asked.cohorts) == (("death", "cohort:2"), (30, 1826), (1, 2))
    again = question_from("af", {"days": 365}, RecordedStudy(asked, []))
    assert again == asked.model_copy(update={"days": (365,)})
    assert [in_words(days) for days in (1, 30, 365, 1826, 3653, 1000)] == [
        "1 day",
        "30 days",
        "1 year",
        "5 years",
        "10 years",
        "1,000 days",
    ]


@pytest.mark.parametrize(
    "given",
    [
        {"outcomes": []},
        {"outcomes": ["stroke"]},
        {"days": [0]},
        {"days": range(1, 12)},
        {"start_day": 0},
        {"start_day": 366},
        {"target": None},
        {"horizon": 1},
    ],
)
def test_a_bad_question_is_refused(given):
    with pytest.raises(SettingsError):
        question_from("af", {"target": 1, "outcomes": ["death"]} | given, None)


@pytest.mark.parametrize("name", ["onset", "Outcomes", "similarity", "../x", "a b", ""])
def test_a_studys_name_is_no_task_and_no_path(name):
    with pytest.raises(SettingsError):
        require_study_name(name)


def test_outcomes_are_spelled_one_way():
    assert Outcome.parse("PHECODE: EM_202").id == "phecode:EM_202"
