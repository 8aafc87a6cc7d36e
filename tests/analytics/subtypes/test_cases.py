from datetime import date

import pytest

from phevec.analytics.subtypes.encoded_cases import EncodedCases
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.selection import Request, select
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from tests.people import histories_of
from tests.small_tables import database_of

PHECODES = [("153", "both"), ("185", "male"), ("401", "both"), ("428", "both")]

# Everyone's onset is on 2010-03-01, so the landmark is 2010-12-31.
# Observation periods, death; then days of follow-up, whether it ends in death, and death by the landmark.
LIVES = [
    ([("2005-01-01", "2011-01-30")], None, 30, False, False),
    ([("2005-01-01", "2015-01-01")], "2011-01-10", 10, True, False),
    ([("2005-01-01", "2015-01-01")], "2010-12-31", 0, False, True),
    ([("2005-01-01", "2010-12-01")], "2011-01-10", 0, False, False),
    ([("2005-01-01", "2011-01-10")], "2011-01-30", 30, True, False),
    ([("2005-01-01", "2011-01-10")], "2013-01-01", 10, False, False),
    (
        [("2001-01-01", "2002-01-01"), ("2005-01-01", "2011-01-20"), ("2014-01-01", "2016-01-01")],
        "2015-01-01",
        20,
        False,
        False,
    ),
    ([], None, 0, False, False),
]


@pytest.fixture(scope="module")
def model():
    corpus = MemoryCorpus({"train": [histories_of({1: [("2010-01-01", "ICD9CM:153")]})]}, 1)
    method = method_named("counts")
    settings = method.settings.parse({})
    return Model("counts", settings, corpus.vocabulary, method.fit(corpus, settings, MemoryJournal()), None)


def warehouse_of(folder, people, held, periods=()):
    """`people` are person_id, sex and death_date. Each phecode that someone holds has its event."""
    return database_of(
        folder,
        phecode=("phecode, sex, name", [(*row, f"Disease {row[0]}") for row in PHECODES]),
        person=("person_id, sex, death_date, birth_date", [(*row, "1960-03-01") for row in people]),
        person_phecode=("person_id, phecode, first_date", held),
        code_event=("person_id, code, event_date, vocabulary_id", [(*row, "ICD9CM") for row in held]),
        observation_period=("person_id, start_date, end_date", periods),
    )


def encoded(db, model, *phecodes, **settings):
    selection = select(db, Request(phecodes), 1)
    return EncodedCases(selection, model, dict.fromkeys(phecodes, 0), SubtypeSettings(**settings))


def test_follow_up_runs_from_the_landmark_to_death_or_the_end_of_that_observation_period(tmp_path, model):
    people = [(n, "male", life[1]) for n, life in enumerate(LIVES)]
    periods = [(n, *period) for n, life in enumerate(LIVES) for period in life[0]]
    held = [(1, "401", "2010-12-31"), (1, "428", "2011-01-01"), *((n, "153", "2010-03-01") for n in range(len(LIVES)))]
    with warehouse_of(tmp_path, people, held, periods) as db:
        ((_, cases),) = encoded(db, model, "153")
    found = cases.people.assign(days=(cases.people["follow_up"] * 365.25).round())
    assert found[["days", "died", "died_by_landmark"]].values.tolist() == [list(life[2:]) for life in LIVES]
    assert found["onset_age"].tolist() == pytest.approx([50] * 8, abs=0.01)
    others = cases.phecodes.query("phecode != '153'").sort_values("phecode")
    assert others[["case", "by_landmark"]].values.tolist() == [[1, True], [1, False]]


def test_survival_ends_with_the_deaths_and_trajectories_with_the_diagnoses(tmp_path, model):
    """Case 0 is observed to 2030. The others die month by month to 2012, and are diagnosed month by month to 2011."""
    months = [date(2010 + number // 12, 1 + number % 12, 15) for number in range(36)]
    people = [(n, "male", death) for n, death in enumerate([None, *months])]
    held = [(0, "153", date(2010, 12, 31)), *((n, "401", first) for n, first in enumerate(months[:24]))]
    with warehouse_of(tmp_path, people, held, [(0, "2005-01-01", "2030-12-31")]) as db:
        ((_, cases),) = encoded(db, model, "153")
    (case,) = cases.people.itertuples()
    assert (case.follow_up, case.years_after_onset) == pytest.approx((2, 1), abs=0.01)


def test_outcomes_start_after_the_landmark_and_a_death_in_the_stay_of_onset_is_known(tmp_path, model):
    """Case 1 had heart failure before, 2 gets it, 3 dies first, and 4 dies in the stay of onset.

    Case 6 is in hospital at the landmark, with a diagnosis that is dated at admission.
    """
    held = [(n, "153", "2010-03-01") for n in (1, 2, 3, 4, 6)] + [(6, "401", "2010-12-28")]
    held += [(1, "428", "2010-12-31"), (2, "428", "2011-01-20"), (2, "401", "2010-01-01"), (5, "428", "2011-02-01")]
    deaths = {1: None, 2: None, 3: "2011-01-10", 4: "2010-03-05", 5: None, 6: "2011-01-05"}
    with database_of(
        tmp_path,
        phecode=("phecode, family, name", [(code, code, f"Disease {code}") for code, _ in PHECODES]),
        phecode_map=("vocabulary_id, code, phecode", [("ICD9CM", code, code) for code, _ in PHECODES]),
        person=("person_id, death_date, birth_date", [(*row, "1960-03-01") for row in deaths.items()]),
        person_phecode=("person_id, phecode, first_date", held),
        code_event=("person_id, code, event_date, vocabulary_id", [(*row, "ICD9CM") for row in held]),
        observation_period=("person_id, start_date, end_date", [(n, "2005-01-01", "2011-01-30") for n in deaths]),
        visit=(
            "person_id, start_date, end_date, kind",
            [
                (n, "2010-02-25", "2010-03-05", kind)
                for n, kind in ((1, "outpatient"), (3, "inpatient"), (4, "inpatient"))
            ]
            + [(6, "2010-12-28", "2011-01-05", "inpatient")],
        ),
    ) as db:
        selection = select(db, Request(["153"]), 1)
        ((_, cases),) = EncodedCases(selection, model, {"153": 0}, SubtypeSettings(), {"153": ["phecode:428"]})
    (outcome,) = cases.outcomes
    assert outcome.had_before.tolist() == [True, False, False, False, False]
    assert ((outcome.years * 365.25).round()[1:].tolist(), outcome.status[1:3].tolist()) == ([20, 10, 0, 0], [1, 2])
    assert cases.people["died"].tolist() == [False, False, True, False, False]
    assert cases.people[["in_stay", "died_in_stay"]].values.tolist() == [[0, 0], [0, 0], [1, 0], [1, 1], [0, 0]]
    assert cases.people["n_codes"].tolist() == cases.codes.sum(axis=1).tolist() == [2, 2, 1, 1, 2]


def test_someone_of_the_wrong_sex_is_no_case(tmp_path):
    people = [(1, "male", None), (2, "female", None), (3, "unknown", None)]
    with warehouse_of(tmp_path, people, [(n, "185", "2010-01-01") for n in (1, 2, 3)]) as db:
        assert sorted(select(db, Request(["185"]), 1).onsets["person_id"].fetchall()) == [(1,), (3,)]


def test_a_sample_is_described_and_everyone_is_assigned_however_they_are_batched(tmp_path, model, monkeypatch):
    monkeypatch.setattr("phevec.warehouse.history_batches._EVENTS_PER_BATCH", 100)
    monkeypatch.setattr("phevec.analytics.subtypes.case_vectors._PEOPLE_PER_BATCH", 30)
    monkeypatch.setattr("phevec.analytics.subtypes.encoded_cases._ASSIGNED_PER_BATCH", 70)
    held = [(n, "401", f"{1800 + n}-01-01") for n in range(200)] + [(n, "153", "2010-01-01") for n in range(0, 200, 4)]
    with warehouse_of(tmp_path, [(n, "male", None) for n in range(200)], held) as db:
        drawn = []
        for seed in (0, 1):
            found = encoded(db, model, "401", "153", "428", max_cases=100, seed=seed)
            described = {disease.phecode: set(cases.people["onset_year"]) for disease, cases in found}
            assert [len(years) for years in described.values()] == [100, 1, 0]
            drawn.append(described["401"])
        parts = found.assigned(dict.fromkeys(described, Mixture.undivided()))
        assigned = [(row["person_id"], row["phecode"]) for part in parts for row in part.to_pylist()]
    assert drawn[0] != drawn[1]
    assert sorted(assigned) == sorted(row[:2] for row in held)


def test_a_member_with_no_event_by_the_landmark_is_a_case_without_a_vector(tmp_path, model):
    with database_of(
        tmp_path,
        phecode=("phecode, sex, name", [("153", "both", "Colorectal cancer")]),
        person=("person_id, birth_date, sex", [(n, "1960-03-01", "male") for n in (1, 2, 3)]),
        code_event=(
            "person_id, vocabulary_id, code, event_date",
            [(1, "ICD9CM", "153", "2010-12-31"), (2, "ICD9CM", "153", "2011-01-01")],
        ),
        cohort=("cohort_definition_id, subject_id, cohort_start_date", [(7, n, "2010-03-01") for n in (1, 2, 3)]),
    ) as db:
        assert select(db, Request((), cohort=7), 1).n_cases == {"cohort:7": 3}
        assert encoded(db, model, "cohort:7").n_encoded == {"cohort:7": 1}


def test_the_training_people_are_known_where_the_model_learned_their_outcomes(tmp_path, model, monkeypatch):
    held = [(n, "153", "2010-03-01") for n in range(3)]
    with database_of(
        tmp_path,
        phecode=("phecode, name", [("153", "Colorectal cancer")]),
        person=(
            "person_id, split, birth_date",
            [(*row, "1960-03-01") for row in enumerate(["test", "train", "validation"])],
        ),
        person_phecode=("person_id, phecode, first_date", held),
        code_event=("person_id, code, event_date, vocabulary_id", [(*row, "ICD9CM") for row in held]),
    ) as db:
        ((_, plain),) = encoded(db, model, "153")
        monkeypatch.setattr(model.encoder, "learns_outcomes", True)
        ((_, taught),) = encoded(db, model, "153")
    assert (plain.trained_on, taught.trained_on.tolist()) == (None, [False, True, False])
