from datetime import date

import numpy as np
import pytest

from phevec.analytics.subtypes import population
from phevec.analytics.subtypes.cases import Cases

day = date.fromisoformat
PEOPLE = "person_id bigint, sex string, birth_date date, death_date date, race string, ethnicity string, site string"
HELD = "person_id bigint, phecode string, first_date date"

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


def test_follow_up_runs_from_the_landmark_to_death_or_the_end_of_that_observation_period(spark):
    people = [(n, "male", day("1960-03-01"), life[1] and day(life[1]), "a", "b", "c") for n, life in enumerate(LIVES)]
    periods = [(n, day(start), day(end)) for n, life in enumerate(LIVES) for start, end in life[0]]
    onsets = spark.range(len(LIVES)).selectExpr(
        "'153' phecode", "id person_id", "DATE'2010-03-01' onset_date", "1 n_events"
    )
    rows = population.with_phecodes(
        population.with_landmarks(onsets, {"153": 0, "250": 2}),
        spark.createDataFrame(people, PEOPLE),
        spark.createDataFrame(periods, "person_id bigint, start_date date, end_date date"),
        spark.createDataFrame([(1, "401", day("2010-12-31")), (1, "428", day("2011-01-01"))], HELD),
    )
    cases = Cases.from_arrow(rows.toArrow().sort_by("person_id"), np.ones((8, 1)), np.ones((8, 1)), 60)
    found = cases.people.assign(days=(cases.people["follow_up"] * 365.25).round())
    assert found[["days", "died", "died_by_landmark"]].values.tolist() == [list(life[2:]) for life in LIVES]
    assert found["onset_age"].tolist() == pytest.approx([50] * 8, abs=0.01)
    held = cases.phecodes.sort_values("phecode")
    assert held[["case", "by_landmark"]].values.tolist() == [[1, True], [1, False]]


def test_survival_ends_with_the_deaths_and_trajectories_with_the_diagnoses(spark):
    """Case 0 is observed to 2030. The others die month by month to 2012, and are diagnosed month by month to 2011."""
    months = [date(2010 + number // 12, 1 + number % 12, 15) for number in range(36)]
    people = [(n, "male", day("1960-03-01"), death, "a", "b", "c") for n, death in enumerate([None, *months])]
    rows = population.with_phecodes(
        spark.sql("SELECT 0L person_id, DATE'2010-12-31' onset_date, DATE'2010-12-31' landmark, 1 n_events"),
        spark.createDataFrame(people, PEOPLE),
        spark.sql("SELECT 0L person_id, DATE'2005-01-01' start_date, DATE'2030-12-31' end_date"),
        spark.createDataFrame([(n, "401", first) for n, first in enumerate(months[:24])], HELD),
    )
    (case,) = Cases.from_arrow(rows.toArrow(), np.ones((1, 1)), np.ones((1, 1)), 60).people.itertuples()
    assert (case.follow_up, case.years_after_onset) == pytest.approx((2, 1), abs=0.01)


def test_someone_of_the_wrong_sex_is_no_case(spark):
    onsets = population.phecode_onsets(
        spark.createDataFrame([(n, "185", day("2010-01-01")) for n in (1, 2, 3)], HELD),
        spark.createDataFrame([("185", "male")], "phecode string, sex string"),
        spark.createDataFrame([(1, "male"), (2, "female"), (3, "unknown")], "person_id bigint, sex string"),
    )
    assert sorted(row.person_id for row in onsets.collect()) == [1, 3]
