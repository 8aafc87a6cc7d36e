"""One CDM with every trap in it. Each person stands for one."""

from datetime import date
from textwrap import dedent

import pyarrow.compute as pc
import pytest

from tests.etl.cdms import extracted, rows, write_tables

BIG, NEGATIVE = 3_000_000_000, -9_223_372_036_854_775_807

TABLES = {
    "person": f"""
        person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth,race_concept_id,care_site_id,death_datetime
        1,8532,1950,3,9,8527,7.0,
        1,8532,1950,3,9,8527,7,
        2,8507,1950,3,,1234,,
        2,8532,1990,,,,,
        3,8551,1950,NULL,NA,0,\\N,
        4,,1950,,,,,
        5,,1950,,,,,
        6,,1950,,,,,
        7,,1950,,,,,2019-05-05 10:00:00
        8,,2012,,,,,
        9,,2019,6,1,,,
        10,,1950,,,,,
        11,,,,,,,
        123.0,,1950,,,,,
        {BIG},,1950,,,,,
        {NEGATIVE},,1950,,,,,
        1.2E+18,,1950,,,,,
    """,
    "condition_occurrence": f"""
        person_id,condition_start_date,condition_source_value,condition_source_concept_id,condition_concept_id,visit_occurrence_id
        1,2020-01-15,E119,0,0,
        1,2020-01-15,e11.9,0,0,
        1,2020-01-15,"E11.9  ",,,
        1,2020-01-15,ICD10CM:E11.9,0,0,
        1,2020-01-15,E11.65,0,0,
        1,2020-02-15,anything,501,0,
        2,2020-03-01,T45.0X5A,0,0,
        2,2009-03-01,008,0,0,
        3,2010-06-01,E8809,0,0,
        3,2010-06-01,4019,0,0,
        3,2017-06-01,E8809,0,0,31
        3,2017-06-03,I10,0,0,31
        3,2017-06-01,4019,0,0,32
        4,2010-06-20,V5861,0,0,
        4,2013-01-01,E8809,0,0,
        4,2017-06-20,E8809,0,0,
        5,2020-01-15,patient feels unwell,0,0,
        6,2015-02-20,4019,0,0,
        6,2015-06-01,4019,0,0,
        8,2012-02-01,77989,0,0,
        8,2011-12-31,77989,0,0,
        8,2999-01-01,I10,0,0,
        9,2019-07-01,P59.9,0,0,
        10,2016-08-01,E8809,0,0,
        10,2016-08-20,I10,0,0,
        11,2020-01-15,I10,0,0,
        99,2020-01-15,I10,0,0,
        ,2020-01-15,I10,0,0,
        1,2020-02-30,I10,0,0,
        1,,I10,0,0,
        1,2020-01-15,Diabetes, type 2,0,0,5
        123.0,2018-08-03 22:20:52+00:00,I10,0,0,
        {BIG},2018-08-03 23:59:59 UTC,I10,0,0,
        {NEGATIVE},2018-08-03T00:00:01-07:00,I10,0,0,
    """,
    "procedure_occurrence": """
        person_id,procedure_datetime,procedure_source_value
        5,2010-01-05 08:00:00,640
        5,2010-01-05 08:00:00,36215
        1,2020-01-15 08:00:00,E11.9
    """,
    "observation": """
        person_id,observation_date,observation_source_value,observation_concept_id,value_as_concept_id
        5,2020-04-01,R73.03,0,0
        5,2020-04-02,Z83.3,4167217,201826
        5,2020-04-03,E11.9,4167217,201826
        5,2020-04-04,,4167217,201826
    """,
    "concept": """
        concept_id,concept_name,domain_id,vocabulary_id,concept_code
        501,Type 2 diabetes,Condition,ICD10CM,E11.9
        502,"Metabolic, other",Condition,ICD10CM,E88.09
        503,Hypertension,Condition,ICD9CM,401.9
        201826,Type 2 diabetes mellitus,Condition,SNOMED,44054006
    """,
    "concept_ancestor": """
        ancestor_concept_id,descendant_concept_id
        9201,581383
        9201,262
        9203,262
    """,
    "death": """
        person_id,death_date
        6,2015-01-20
        6,2015-01-10
        99,2015-01-10
    """,
    "deprivation": """
        person_id,deprivation
        1,3.0
        2,
        9,5
    """,
    "observation_period": """
        person_id,observation_period_start_date,observation_period_end_date
        1,2010-01-01,2014-12-31
        1,2011-01-01,2011-06-30
        1,2014-01-01,2015-12-31
        1,2016-01-01,2016-12-31
        1,2018-01-01,2020-12-31
        2,2012-01-01,2011-01-01
    """,
    "visit_occurrence": """
        person_id,visit_concept_id,visit_start_date,visit_end_date
        1,9201,2016-08-01,2016-08-03
        1,581383,2016-08-01,2016-08-20
        1,262,2017-01-01,
        1,9203,2018-01-01,2018-01-01
        1,9202,2018-01-01,2018-01-01
        1,0,2019-01-01,2019-01-01
    """,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("traps"), **TABLES)


@pytest.fixture(scope="module")
def cdm(spark, folder):
    return extracted(spark, folder, phecodes=True)


@pytest.fixture(scope="module")
def events(cdm):
    found = rows(cdm.events)
    return lambda person: [row[1:] for row in found if row[0] == person]


@pytest.fixture(scope="module")
def phecodes(cdm):
    found = rows(cdm.person_phecodes)
    return lambda person: {row[1]: row[2:] for row in found if row[0] == person}


@pytest.fixture(scope="module")
def people(cdm):
    return {row.person_id: row for row in cdm.tables["person"].to_pandas().itertuples()}


def test_four_spellings_and_a_source_concept_are_one_code(events):
    assert events(1) == [
        ("2020-01-15", "ICD10CM", "E11.65"),
        ("2020-01-15", "ICD10CM", "E11.9"),
        ("2020-02-15", "ICD10CM", "E11.9"),
    ]


def test_two_codes_on_one_day_count_once_and_roll_up(phecodes):
    assert phecodes(1)["250.2"] == phecodes(1)["250"] == ("2020-01-15", 2)


def test_a_placeholder_x_finds_its_phecode_and_zeros_stay(events, phecodes):
    assert events(2) == [("2009-03-01", "ICD9CM", "008"), ("2020-03-01", "ICD10CM", "T45.0X5A")]
    assert {first for first, _ in phecodes(2).values()} == {"2009-03-01", "2020-03-01"}
    assert phecodes(2)["008"] == ("2009-03-01", 1)


def test_e8809_beside_icd9_codes_is_a_fall_though_concept_lists_only_the_other(events, phecodes):
    assert ("2010-06-01", "ICD9CM", "E880.9") in events(3)
    assert {phecode for phecode, (first, _) in phecodes(3).items() if first == "2010-06-01"} == {"401", "401.1"}


def test_the_visit_outranks_the_day(events):
    assert ("2017-06-01", "ICD10CM", "E88.09") in events(3)


def test_the_month_settles_a_lone_code_unless_it_is_empty_or_mixed(events):
    assert events(4) == [("2010-06-20", "ICD9CM", "V58.61")]


def test_a_bare_number_among_procedures_is_no_diagnosis(events, phecodes):
    assert events(5)[:2] == [("2010-01-05", "CPT4", "36215"), ("2010-01-05", "ICD9Proc", "64.0")]
    assert min(first for first, _ in phecodes(5).values()) == "2020-04-01"


def test_a_diagnosis_in_observation_counts_and_a_family_history_value_does_not(events):
    assert events(5)[2:] == [("2020-04-01", "ICD10CM", "R73.03"), ("2020-04-02", "ICD10CM", "Z83.3")]


@pytest.mark.parametrize("person", [123, BIG, NEGATIVE])
def test_large_ids_survive_and_a_timestamp_keeps_its_written_day(events, person):
    assert events(person) == [("2018-08-03", "ICD10CM", "I10")]


def test_a_february_event_is_kept_when_only_the_birth_year_is_known(events, people):
    assert people[8].birth_date == date(2012, 7, 1)
    assert events(8) == [("2012-02-01", "ICD9CM", "779.89")]


def test_two_deaths_make_one_and_records_may_follow_for_sixty_days(events, people):
    assert people[6].death_date == date(2015, 1, 10)
    assert events(6) == [("2015-02-20", "ICD9CM", "401.9")]


def test_cdm_6_has_the_death_in_person(people):
    assert people[7].death_date == date(2019, 5, 5)


def test_traits(people):
    traits = [(p.sex, str(p.birth_date), p.race, p.site, p.deprivation) for p in map(people.get, (1, 2, 3))]
    assert traits == [
        ("female", "1950-03-09", "White", "7", "3"),
        ("male", "1950-03-15", "1234", "unknown", "unknown"),
        ("unknown", "1950-07-01", "unknown", "unknown", "unknown"),
    ]


def test_periods_that_overlap_or_touch_are_one(cdm):
    assert rows(cdm.tables["observation_period"]) == [
        (1, "2010-01-01", "2016-12-31", False),
        (1, "2018-01-01", "2020-12-31", False),
    ]


def test_visits_take_their_kind_from_their_ancestors(cdm):
    assert rows(cdm.tables["visit"], "start_date", "end_date", "kind") == [
        ("2016-08-01", "2016-08-20", "inpatient"),
        ("2017-01-01", "2017-01-01", "emergency-inpatient"),
        ("2018-01-01", "2018-01-01", "emergency"),
        ("2018-01-01", "2018-01-01", "outpatient"),
        ("2019-01-01", "2019-01-01", "other"),
    ]


def test_every_row_is_counted_under_its_reason(cdm):
    assert cdm.audit == {
        "person": {
            "kept": 13,
            "duplicate": 1,
            "person_id shared with another person": 1,
            "unreadable birth year": 1,
            "unreadable person_id": 1,
        },
        "condition_occurrence": {
            "kept": 19,
            "duplicate": 3,
            "ambiguous vocabulary": 2,
            "text, not a code": 1,
            "over 60 days after death": 1,
            "before birth": 1,
            "over 125 years after birth": 1,
            "unknown person": 2,
            "unreadable person_id": 1,
            "unreadable date": 2,
            "more cells than the header": 1,
        },
        "procedure_occurrence": {"kept": 2, "duplicate": 1},
        "observation": {"kept": 2, "history, not a diagnosis": 1, "no diagnosis or procedure code": 1},
        "visit_occurrence": {"kept": 5, "duplicate": 1},
        "observation_period": {"kept": 2, "merged into another period": 3, "ends before it starts": 1},
        "death": {"kept": 1, "duplicate": 1, "unknown person": 1},
        "deprivation": {"kept": 2, "no level": 1},
    }


class TestAsOfWithOnePersonErased:
    DAY = "2016-08-10"

    @pytest.fixture(scope="class")
    @classmethod
    def early(cls, spark, folder):
        return extracted(spark, folder, as_of=date.fromisoformat(cls.DAY), forgotten=[6])

    def test_nothing_is_later(self, early):
        assert max(rows(early.events, "event_date")) == ("2012-02-01",)
        assert rows(early.tables["visit"]) == [(1, "2016-08-01", self.DAY, "inpatient")]
        assert rows(early.tables["observation_period"]) == [(1, "2010-01-01", self.DAY, False)]
        people = dict(rows(early.tables["person"], "person_id", "death_date"))
        assert 9 not in people
        assert people[7] is None

    def test_a_later_code_settles_no_earlier_one(self, early, events):
        assert ("2016-08-01", "ICD10CM", "E88.09") in events(10)
        assert rows(early.events.filter(pc.field("person_id") == 10)) == []

    def test_the_erased_person_is_in_the_audit_alone(self, early):
        assert (6,) not in rows(early.tables["person"], "person_id") + rows(early.events, "person_id")
        erased = {table: counts.get("person erased on request") for table, counts in early.audit.items()}
        assert {table: n for table, n in erased.items() if n} == {"person": 1, "condition_occurrence": 2, "death": 2}

    def test_the_audit_still_sums_to_the_files(self, early):
        for table, counts in early.audit.items():
            assert sum(counts.values()) == len(dedent(TABLES[table]).strip().splitlines()) - 1


class TestSnomedOnlySite:
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, spark, tmp_path_factory):
        folder = tmp_path_factory.mktemp("snomed")
        write_tables(
            folder / "cdm",
            person="person_id,birth_datetime\n1,1950-02-03 00:00:00\n",
            condition_occurrence="""
                person_id,condition_start_date,condition_concept_id
                1,2020-01-01,10
                1,2020-01-02,20
                1,2020-01-03,30
            """,
            measurement="person_id,measurement_date,measurement_concept_id\n1,2020-01-04,40\n1,2020-01-05,50\n",
        )
        athena = {
            "CONCEPT": """
                concept_id|concept_name|domain_id|vocabulary_id|invalid_reason|concept_code
                10|"Adult onset diabetes|Condition|SNOMED||44054006
                20|"Sugar" or pressure|Condition|SNOMED||11111111
                40|Glucose|Measurement|LOINC||2345-7
                1|Without complications|Condition|ICD10CM||E11.9
                2|With nephropathy|Condition|ICD10CM||E11.21
                3|Hypertension|Condition|ICD10CM||I10
            """,
            "CONCEPT_CPT4": "concept_id|concept_name|vocabulary_id|concept_code\n50||CPT4|82947\n",
            "CONCEPT_RELATIONSHIP": """
                concept_id_1|concept_id_2|relationship_id|valid_start_date|invalid_reason
                1|10|Maps to|19700101|
                2|10|Maps to|19700101|
                3|10|Maps to|19700101|D
                3|10|Subsumes|19700101|
                1|20|Maps to|19700101|
                3|20|Maps to|19700101|
            """,
        }
        write_tables(folder / "athena", **{name: text.replace("|", "\t") for name, text in athena.items()})
        return extracted(spark, folder / "cdm", vocabulary=str(folder / "athena"), phecodes=True)

    def test_the_standard_concept_is_the_code_and_a_laboratory_result_is_none(self, site):
        assert rows(site.events, "event_date", "vocabulary_id", "code") == [
            ("2020-01-01", "SNOMED", "44054006"),
            ("2020-01-02", "SNOMED", "11111111"),
            ("2020-01-03", "OMOP", "30"),
            ("2020-01-05", "CPT4", "82947"),
        ]

    def test_only_phecodes_that_all_its_icd_codes_share_are_inferred(self, site):
        inferred = site.found.links.to_pandas().query("inferred")
        assert sorted(inferred["code"] + " " + inferred["phecode"]) == ["44054006 250", "44054006 250.2"]
        assert rows(site.person_phecodes, "phecode") == [("250",), ("250.2",)]

    def test_periods_come_from_events_where_the_cdm_has_none(self, site):
        assert rows(site.tables["observation_period"]) == [(1, "2020-01-01", "2020-01-05", True)]
