from collections import Counter
from datetime import date, timedelta

import pyarrow.compute as pc
import pytest

from phevec.etl.build.placeholders import ENDS, STARTS, Placeholders
from tests.etl.cdms import extracted, rows, write_tables


def years(first, last, rows_a_day=10):
    return {date(year, 1, 15) + timedelta(30 * n): rows_a_day for year in range(first, last + 1) for n in range(12)}


def on(*days, n=1):
    return dict.fromkeys(map(date.fromisoformat, days), n)


def periods(start, end):
    return {STARTS: on(start, n=100), ENDS: on(end, n=100)}


FEW = on("2019-03-01", "2020-03-01", "2021-03-01")


@pytest.mark.parametrize(
    ("real", "stray"),
    [
        ({"events": years(2010, 2021)}, on("1900-01-01", "1970-01-01", "2037-07-07", "2099-12-31", n=30)),
        ({"events": years(2010, 2021, 100) | on("2025-01-01")}, on("2029-01-01", "2033-01-01", "2037-01-01")),
        ({"events": FEW, **periods("2015-01-01", "2021-12-31")}, on("2037-07-07", "2069-12-31")),
        ({"events": FEW, **periods("2015-01-01", "9999-12-31")}, on("2099-12-31")),
        ({"events": years(2110, 2180) | on("2195-12-31", "2201-05-05", n=10)}, on("2999-12-31")),
        ({"events": years(1930, 1999) | on("1999-12-31", n=10**6), "death": years(2000, 2018, 1)}, on("2037-01-01")),
        ({"events": on("1999-12-31", n=99), "death": on("2018-08-16"), **periods("1950-01-01", "2019-03-17")}, {}),
        ({"events": on("1999-12-31", n=99), "death": on("2018-08-16")}, {}),
        ({"events": on("2005-01-01", n=500) | on("2023-01-01"), **periods("2000-01-01", "2024-12-31")}, {}),
        ({"events": years(2015, 2021) | on("1955-07-01", "1970-01-01")}, {}),
        ({"events": on("2008-01-01", n=4) | on("2020-01-01")}, {}),
    ],
    ids=[
        "no periods",
        "slips bridge no gap",
        "after the periods",
        "open periods",
        "shifted dates",
        "years of deaths",
        "a late death in its period",
        "a late death",
        "a late event in its period",
        "recalled diagnoses",
        "too little to judge",
    ],
)
def test_placeholders_are_the_dates_apart_from_the_bulk_and_its_periods(real, stray):
    days = real | {"events": Counter(real["events"]) + Counter(stray)}
    placeholders = Placeholders.of(days)
    assert {day for table in days.keys() - {STARTS, ENDS} for day in days[table] if day in placeholders} == set(stray)


@pytest.fixture(scope="module")
def cdm(spark, tmp_path_factory):
    """Person 1 has placeholders, 2 and 3 and 5 outlive a death, 4 has two late bills, and 6 has doubtful diagnoses."""
    later = "".join(f"{n},2020-0{month}-01,I10,,\n" for n in (2, 3, 5) for month in (1, 2))
    folder = write_tables(
        tmp_path_factory.mktemp("dates"),
        person="""
            person_id,year_of_birth,death_datetime,gender_concept_id,gender_source_value
            1,1950,,45878463,M
            2,1950,,0,m
            3,1950,,8551,Female
            4,1950,,0,1
            5,1950,2018-01-01,,
            6,1950,2060-01-01,8507,F
        """,
        condition_occurrence=f"""\
person_id,condition_start_date,condition_source_value,condition_status_concept_id,condition_status_source_value
{later}1,2019-01-01,I10,,
1,2037-07-07,E11.9,,
3,2021-06-01,I10,,
4,2020-01-01,I10,,
4,2020-02-01,I10,,
4,2037-07-07,I10,,
5,2020-03-01,I10,,
6,2019-01-01,I10,32902,Final
6,2019-01-01,G35,32892,
6,2019-01-01,C61,0,ENTERED_IN_ERROR
6,2019-01-01,B20,,R/O
""",
        visit_occurrence="""
            person_id,visit_start_date,visit_end_date
            1,2019-01-01,2099-12-31
            1,2037-07-07,2037-07-07
            2,2020-03-01,2020-03-01
            2,2020-03-01,2020-03-02
            3,2020-03-01,2020-03-01
        """,
        death="person_id,death_date\n1,2037-07-07\n2,2018-01-01\n3,2018-01-01\n3,2020-04-01\n4,2018-01-01\n",
        observation_period="person_id,observation_period_start_date,observation_period_end_date\n"
        + "".join(f"{n},2015-01-01,2021-12-31\n" for n in range(1, 7)),
    )
    return extracted(spark, folder)


def test_several_days_of_care_set_a_death_aside_and_a_later_one_takes_its_place(cdm):
    assert rows(cdm.tables["person"].filter(pc.field("death_date").is_valid()), "person_id", "death_date") == [
        (3, "2020-04-01"),
        (4, "2018-01-01"),
    ]
    assert rows(cdm.events.group_by("person_id").aggregate([([], "count_all")])) == [
        (1, 1),
        (2, 2),
        (3, 2),
        (5, 3),
        (6, 1),
    ]
    assert cdm.found.n_doubted == 3


def test_a_visit_with_a_placeholder_for_its_end_lasts_a_day(cdm):
    assert rows(cdm.tables["visit"], "person_id", "end_date") == [
        (1, "2019-01-01"),
        (2, "2020-03-02"),
        (3, "2020-03-01"),
    ]


def test_each_row_that_is_set_aside_is_counted(cdm):
    placeholder = {"placeholder date": 1}
    assert cdm.audit["death"] == {"kept": 2, "care goes on after this death": 2, **placeholder}
    assert cdm.audit["visit_occurrence"] == {"kept": 3, "duplicate": 1, **placeholder}
    assert cdm.audit["condition_occurrence"] == {
        "kept": 9,
        "over 60 days after death": 4,
        "ruled out or only suspected": 3,
        **placeholder,
    }


def test_sex_comes_from_a_concept_and_else_from_a_word(cdm):
    sexes = [sex for _, sex in rows(cdm.tables["person"], "person_id", "sex")]
    assert sexes == ["female", "male", "female", "unknown", "unknown", "male"]
