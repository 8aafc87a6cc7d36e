"""Populations and labels, on a warehouse small enough to check by eye. The index date is the end of 2019."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from phevec.analytics.evaluation import encoding
from phevec.analytics.evaluation.probes.design import CASE, CONTROL
from phevec.analytics.evaluation.settings import EvaluateSettings, OutcomeSettings
from phevec.analytics.evaluation.tasks.catalogue import scoring_rule, task_named
from phevec.analytics.evaluation.tasks.phecodes import phecodes_of
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import SettingsError, Unsupported
from phevec.modeling.methods.counts import CountEncoder, CountSettings
from phevec.modeling.model import Model
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from phevec.warehouse.database import connect
from phevec.warehouse.location import Location
from phevec.warehouse.manifest import Build
from phevec.warehouse.table import StoredRows
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, VISIT
from tests.analytics.evaluation.studies import INDEX_DATE

HISTORY = "2018-05-01 cough, 2018-06-01 fracture"
PEOPLE = {
    "control": {},
    "on new year's day": {"events": f"{HISTORY}, 2020-01-01 type2, 2020-02-01 type2"},
    "on the last day": {"events": f"{HISTORY}, 2020-12-31 type2"},
    "a day too late": {"events": f"{HISTORY}, 2021-01-01 type2"},
    "on the index date": {"events": f"{HISTORY}, 2019-12-31 type2, 2020-06-01 type2"},
    "related": {"events": f"{HISTORY}, 2019-03-01 type1, 2020-03-01 type2, 2020-04-01 type2"},
    "nothing else": {"events": "2019-03-01 type2"},
    "gets it and leaves": {"events": f"{HISTORY}, 2020-02-01 type2", "until": "2020-06-30"},
    "leaves": {"until": "2020-06-30"},
    "leaves and gets it": {"events": f"{HISTORY}, 2020-09-01 type2", "until": "2020-06-30"},
    "dies": {"until": "2020-06-30", "death": "2020-06-30"},
    "dead": {"until": "2019-06-30", "death": "2019-06-30"},
    "gone": {"until": "2019-06-30"},
    "no history": {"events": "2020-03-01 type2"},
    "man": {"sex": "male", "birth": "1970-01-01"},
    "unknown sex": {"sex": "unknown", "events": f"{HISTORY}, 2020-03-01 ovary"},
    "dies later": {"death": "2021-06-30", "birth": "2002-01-01"},
    "child": {"birth": "2002-01-01"},
    "newcomer": {"since": "2019-01-02"},
}
NAMES = list(PEOPLE)
# Each person stands in the warehouse twice, once for training and once for testing.
TWIN = 100
PHECODES = {"250": "both", "250.1": "both", "250.2": "both", "512": "both", "800": "both", "628": "female"}
MAP = {"type1": ["250.1", "250"], "type2": ["250.2", "250"], "cough": ["512"], "fracture": ["800"], "ovary": ["628"]}
VISITS = [
    ("control", "2019-12-31", "emergency"),
    ("control", "2020-05-01", "inpatient"),
    ("man", "2020-05-01", "emergency"),
    ("man", "2020-05-02", "inpatient"),
    ("related", "2020-05-01", "emergency-inpatient"),
    ("unknown sex", "2020-05-01", "emergency"),
    ("control", "2021-01-01", "emergency"),
]
COHORT = [
    ("man", "2020-02-01", "2020-03-01"),
    ("related", "2019-02-01", "2020-03-01"),
    ("control", "2018-01-01", "2018-02-01"),
]


def settings(**changes):
    """Past validation, since a site may not score a target on one case."""
    outcomes = OutcomeSettings(conditions={"diabetes": ("250",)}, cohorts=(7,))
    return EvaluateSettings(outcomes=outcomes).model_copy(update={"min_train_cases": 1, "min_test_cases": 1} | changes)


def rows_of(name, person_id):
    day, person = date.fromisoformat, PEOPLE[name]
    traits = dict.fromkeys(("race", "ethnicity", "deprivation", "site"), "unknown") | {
        "sex": person.get("sex", "female")
    }
    life = {
        "birth_date": day(person.get("birth", "1950-01-01")),
        "death_date": person.get("death") and day(person["death"]),
    }
    period = {"start_date": day(person.get("since", "2015-01-01")), "end_date": day(person.get("until", "2021-06-30"))}
    events = [event.split() for event in person.get("events", HISTORY).split(", ")]
    entries = {"cohort_definition_id": 7, "subject_id": person_id}
    return {
        "person": [traits | life | {"split": "test" if person_id >= TWIN else "train"}],
        "observation_period": [period | {"derived": False}],
        "code_event": [
            {"event_date": day(when), "vocabulary_id": "V", "code": code, "on_admission": False}
            for when, code in events
        ],
        "visit": [
            {"start_date": day(on), "end_date": day(on), "kind": kind} for who, on, kind in VISITS if who == name
        ],
        "cohort": [
            entries | {"cohort_start_date": day(start), "cohort_end_date": day(end)}
            for who, start, end in COHORT
            if who == name
        ],
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    tables = {
        "phecode": [
            {"phecode": code, "name": code, "category": "", "sex": sex, "family": code[:3], "exclusions": ["250"]}
            for code, sex in PHECODES.items()
        ],
        "cohort_definition": [{"cohort_definition_id": 7, "cohort_definition_name": "Stroke"}],
        "phecode_map": [{"vocabulary_id": "V", "code": code, "phecode": one} for code in MAP for one in MAP[code]],
    }
    for number, name in enumerate(NAMES):
        for person_id in (number, number + TWIN):
            for table, rows in rows_of(name, person_id).items():
                tables.setdefault(table, []).extend(row | {"person_id": person_id} for row in rows)
    file = tmp_path_factory.mktemp("tables") / "phecode.parquet"
    pq.write_table(pa.Table.from_pylist(tables.pop("phecode")), file)
    with connect(lambda table: StoredRows([Location.of(file)] if table.name == "phecode" else [], table.names)) as db:
        made = StudyData(db).with_tables(**{name: db.keep(pa.Table.from_pylist(rows)) for name, rows in tables.items()})
        yield made.with_tables(person_phecode=phecodes_of(made, made.read(CODE_EVENT)))


def rows_in(batches):
    return pa.Table.from_batches(batches).to_pylist()


def prepare(data, task, **changes):
    return task_named(task).studies(data, INDEX_DATE, settings(**changes))


def named(study, target, value):
    column = study.labels.values[:, [one.id for one in study.labels.targets].index(target)]
    return {NAMES[person_id % TWIN] for person_id in study.rows["person_id"][column == value]}


def removed(steps):
    return {step.reason: step.removed // 2 for step in steps if step.removed}


@pytest.fixture(scope="module")
def onset(data):
    return task_named("onset").prepare(data, None, settings())[0]


def test_onset_is_a_first_code_in_the_next_year_among_people_followed_through_it(onset):
    assert onset.study.index_date == INDEX_DATE
    assert named(onset.study, "250.2", CASE) == {
        "on new year's day",
        "on the last day",
        "related",
        "gets it and leaves",
    }
    controls = {"control", "a day too late", "dies", "man", "unknown sex", "dies later", "child", "newcomer"}
    assert named(onset.study, "250.2", CONTROL) == controls


def test_attrition_accounts_for_everyone(onset):
    steps = next(steps for target, steps in onset.study.labels.attrition.items() if target.id == "250.2")
    assert onset.study.attrition[0].remaining == 2 * len(PEOPLE)
    assert removed([*onset.study.attrition, *steps]) == {
        "died on or before the index date": 1,
        "not in observation on the index date": 1,
        "no code up to the index date": 1,
        "had it by the index date": 2,
        "left observation within the year without it": 2,
    }


def test_nothing_after_the_index_date_reaches_a_history_or_a_covariate(onset):
    histories = rows_in(onset.histories())
    assert max(max(row["dates"]) for row in histories) == INDEX_DATE
    assert onset.study.rows.set_index("person_id")["n_codes"][NAMES.index("on new year's day")] == 2


def test_a_sex_restriction_removes_the_other_sex_and_keeps_the_unknown(onset):
    assert named(onset.study, "628", CASE) == {"unknown sex"}
    assert named(onset.study, "250.2", CONTROL) - named(onset.study, "628", CONTROL) == {"man", "unknown sex"}


def test_with_exclusions_and_two_dates_doubtful_cases_are_not_controls(data, onset):
    study = prepare(data, "onset", exclusions=True, min_dates=2)[0].study
    assert named(study, "250.2", CASE) == {"on new year's day"}
    assert named(study, "250.2", CONTROL) == named(onset.study, "250.2", CONTROL)


def test_hidden_phenotyping_removes_the_whole_family_and_the_people_left_with_nothing(data):
    visible, hidden = prepare(data, "phenotyping", phecodes=("250.2",))
    assert named(visible.study, "250.2", CASE) == {"on the index date", "nothing else"}
    assert named(hidden.study, "250.2", CASE) == {"on the index date"}
    assert "related" in named(hidden.study, "250.2", CONTROL)
    changed = rows_in(hidden.hidden(range(1)))
    (part,) = hidden.study.parts
    rows = hidden.study.rows_of(part).loc[part.changed.index]
    assert {NAMES[person_id % TWIN] for person_id in rows["person_id"]} == {"on the index date", "related"}
    assert [sorted(row["codes"]) for row in changed] == [["V:cough", "V:fracture"]] * 4
    assert set(rows["n_codes"]) == {2}
    assert rows["age"].to_numpy() == pytest.approx(68.4, abs=0.1)


@pytest.mark.parametrize("per_pass", [3, 1000])
def test_each_familys_vectors_lack_its_codes_and_no_others(data, monkeypatch, per_pass):
    monkeypatch.setattr(encoding, "_CHANGED_PER_PASS", per_pass)
    names = (UNKNOWN_NAME, *(f"V:{code}" for code in MAP))
    vocabulary, counts = Vocabulary(names, (20,) * len(names), {}), CountSettings.parse({})
    build = Build(build_id="b", split={}, phecodes="1.2", phecode_map_hash="0")
    model = Model("counts", counts, vocabulary, CountEncoder(vocabulary, counts.weighting), build)
    visible, hidden = prepare(data, "phenotyping")
    (whole,) = (matrix.toarray() for matrix in encoding.study_vectors(model, visible))
    families = [("V:type1", "V:type2"), ("V:cough",), ("V:fracture",)]
    for family, matrix in zip(families, encoding.study_vectors(model, hidden), strict=True):
        expected = whole * ~np.isin(names, family)
        keeps_a_code = expected.any(axis=1)
        np.testing.assert_array_equal(matrix.toarray()[keeps_a_code], expected[keeps_a_code])


def test_phenotyping_leaves_out_and_counts_a_history_too_long_to_copy_for_each_family(data, monkeypatch):
    monkeypatch.setattr("phevec.analytics.evaluation.tasks.phenotyping.MAX_EVENTS", 2)
    study = prepare(data, "phenotyping", phecodes=("250.2",))[0].study
    assert named(study, "250.2", CASE) == {"nothing else"}
    assert removed(study.attrition)["more than 2 events"] == 2


def test_state_labels_the_years_of_people_who_get_it_and_counts_people(data):
    study = task_named("state").studies(data, date(2020, 12, 31), settings(phecodes=("250.2",)))[0].study
    years = study.rows.assign(label=study.labels.values[:, 0]).set_index("person_id")[["year", "n_codes", "label"]]
    assert years.loc[NAMES.index("related")].values.tolist() == [
        [2018, 2, CONTROL],
        [2019, 3, CONTROL],
        [2020, 4, CASE],
    ]
    assert "a day too late" not in named(study, "250.2", CONTROL)
    assert next(iter(study.labels.attrition.values()))[-1].remaining == 2 * 8


def test_outcomes_follow_the_second_studys_population(data):
    study = prepare(data, "outcomes")[0].study
    left_out = {"younger than 18": 2, "fewer than 2 conditions": 1, "observed for fewer than 365 days": 1}
    assert removed(study.attrition).items() >= (left_out | {"left observation within the year": 3}).items()
    assert named(study, "death", CASE) == {"dies"}
    assert "man" not in named(study, "death", CONTROL)
    assert named(study, "emergency-visit", CASE) == {"man", "related", "unknown sex"}
    assert named(study, "emergency-admission", CASE) == {"man", "related"}
    assert "dies" not in named(study, "emergency-visit", CONTROL)
    assert named(study, "first-diabetes", CASE) == {"on new year's day", "on the last day"}
    assert named(study, "any-diabetes", CASE) - named(study, "first-diabetes", CASE) == {"on the index date", "related"}
    assert named(study, "cohort-7", CASE) == {"man"}
    assert named(study, "cohort-7", CONTROL) & {"control", "related"} == {"control"}
    assert study.labels.targets[-1].name == "Entry to Stroke"


def test_an_outcome_whose_source_has_ended_is_skipped_and_the_others_are_scored(data):
    cut = data.with_tables(
        code_event=data.read(CODE_EVENT).filter("event_date < '2020-04-01'"),
        visit=data.read(VISIT).filter("start_date < '2020-06-01'"),
    )
    labels = prepare(cut, "outcomes")[0].study.labels
    assert [target.id for target in labels.targets] == ["death", "cohort-7"]
    assert {target.id: reason for target, reason in labels.skipped.items()} == {
        **dict.fromkeys(("emergency-visit", "emergency-admission"), "no follow-up: visits end before 2020-12-31"),
        **dict.fromkeys(("any-diabetes", "first-diabetes"), "no follow-up: diagnoses end before 2020-12-31"),
    }


def test_a_large_population_is_sampled_and_a_study_with_no_target_says_why(data):
    study = prepare(data, "onset", max_people=30)[0].study
    assert (len(study.rows), study.attrition[-1]) == (30, ("outside the sample with seed 0", 2, 30, 30))
    with pytest.raises(Unsupported, match=r"No target of onset can be scored \(.*fewer than 100 training cases"):
        prepare(data, "onset", min_train_cases=100)


def test_an_unknown_phecode_or_cohort_is_named(data):
    with pytest.raises(SettingsError, match="has no 8 "):
        prepare(data, "onset", phecodes=("8",))
    with pytest.raises(SettingsError, match="cohort 9"):
        prepare(data, "outcomes", outcomes=OutcomeSettings(conditions={}, cohorts=(7, 9)))


@pytest.mark.parametrize(
    ("task", "target", "unscored"),
    [
        ("onset", "250.2", {"dead", "gone", "on the index date", "nothing else"}),
        ("phenotyping", "628", {"man"}),
        ("phenotyping-hidden", "250.2", {"on the index date", "nothing else", "related"}),
        (
            "outcomes",
            "first-diabetes",
            {"dead", "gone", "dies later", "child", "nothing else", "on the index date", "related"},
        ),
    ],
)
def test_a_kept_probe_scores_only_people_at_risk(data, task, target, unscored):
    assert set(NAMES) - {NAMES[person % TWIN] for person in scored(data, task, target)} == {"no history", *unscored}


def scored(data, task, target, **changes):
    people, ruled_out = scoring_rule(task)(data, [target], INDEX_DATE, settings(**changes))
    left = people.join(ruled_out.filter(f"target = '{target}'"), "person_id", "anti")
    return {person for (person,) in left.select("person_id").fetchall()}


def test_a_probe_scores_by_the_exclusions_and_restrictions_that_it_was_fitted_with(data):
    barred = scored(data, "onset", "250.2") - scored(data, "onset", "250.2", exclusions=True)
    restricted = scored(data, "onset", "628", sex_restrictions=False) - scored(data, "onset", "628")
    assert [{NAMES[person % TWIN] for person in people} for people in (barred, restricted)] == [{"related"}, {"man"}]


def test_where_periods_end_at_the_last_contact_a_contact_in_the_last_year_counts(data):
    last_contact = f"least(end_date, DATE '{INDEX_DATE}' - if(person_id % 2 = 0, 30, 400))"
    periods = data.read(OBSERVATION_PERIOD).select(f"* REPLACE ({last_contact} AS end_date)")
    recent = scored(data.with_tables(observation_period=periods), "onset", "250.2")
    assert recent >= {person for person in scored(data, "onset", "250.2") if person % 2 == 0} != set()
    assert not any(person % 2 for person in recent)
