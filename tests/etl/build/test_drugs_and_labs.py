import pyarrow.compute as pc
import pytest
from pyspark.sql import functions as F

from phevec.etl.build.measurements import RangeSource
from tests.etl.cdms import extracted, rows, write_tables

# People 1 to 60 train, and measure 1 to 60 in one unit. Person 100 is the one who is looked at.
TRAINING = "".join(f"{n},2019-01-01,500,,{n},,,8840\n{n},2019-01-01,0,hdl 2.0,{n},,,8840\n" for n in range(1, 61))
MEASUREMENTS = f"""\
person_id,measurement_date,measurement_concept_id,measurement_source_value,value_as_number,range_low,range_high,unit_concept_id,value_as_concept_id,unit_source_value
100,2020-01-01,500,,3,4,9,8840
100,2020-01-02,500,,58,4,60,8840
100,2020-01-03,500,,"9,5",,9,8840
100,2020-01-04,500,,58,,,8840
100,2020-01-05,500,,30,0,0,8840
100,2020-01-06,500,,58,,,8753
100,2020-01-07,500,,,4,9,8840
100,2020-01-08,500,CPT4:83036,2,,,8840
100,2020-01-09,0,glucose,58,,,8840
100,2020-01-10,500,,9000,,,8840
100,2020-01-11,500,,,,,,45884084
100,2020-01-12,500,,30,,,8840,4328749
100,2020-01-13,500,,,,,,777
100,2020-01-14,2000000005,K,3,4,9,
100,2020-01-15,0,HDL 2.0,1,,,8840
100,2020-01-16,0,NULL,1,,,8840
100,2022-01-01,700,,90,70,100,8840
100,2022-01-01,700,,140,70,100,0,,MG/DL
100,2022-01-01,700,,120,70,100,2000000001,,mg/dL
100,2022-01-01,700,,5.1,4,6,,,mmol/l
100,2022-01-02,700,,9999999,70,100,8840
100,2022-01-03,700,,Infinity,70,100,8840
100,2022-01-04,700,CPT4:83036,0,,,,,Drops / Hour
100,2022-01-05,700,,-2.5,,,
{TRAINING}"""
DRUGS = """\
person_id,drug_exposure_start_date,drug_concept_id,drug_source_value
100,2021-01-01,11,
100,2021-01-01,1,
100,2021-01-02,12,
100,2021-01-03,13,
100,2021-01-04,11,J1815
100,2021-01-05,0,Aspirin  81 MG
100,2021-01-06,2000000007,d00373
100,2021-01-07,0,
"""


@pytest.fixture(scope="module")
def cdm(spark, tmp_path_factory):
    folder = write_tables(
        tmp_path_factory.mktemp("cdm"),
        person="person_id,year_of_birth\n" + "".join(f"{n},1950\n" for n in range(1, 101)),
        measurement=MEASUREMENTS,
        drug_exposure=DRUGS,
        concept="concept_id,vocabulary_id,concept_code,concept_class_id\n"
        "1,RxNorm,a,Ingredient\n2,RxNorm,b,Ingredient\n3,ATC,c,ATC 4th\n",
        concept_ancestor="ancestor_concept_id,descendant_concept_id\n1,11\n3,11\n1,12\n2,12\n",
    )
    earlier = spark.sql("SELECT 600L AS concept_id, '8840' AS unit, 1D AS low, 2D AS high")
    return extracted(
        spark, folder, drugs=True, measurements=True, range_source=RangeSource(F.col("person_id") <= 60, earlier)
    )


def events_in(cdm, year):
    found = rows(
        cdm.events.filter((pc.field("person_id") == 100) & (pc.year(pc.field("event_date")) == year)),
        "event_date",
        "vocabulary_id",
        "code",
    )
    return [(int(day[-2:]), f"{vocabulary}:{code}") for day, vocabulary, code in found]


def test_a_result_is_judged_by_its_own_range_and_else_by_training_people_in_its_unit(cdm):
    assert events_in(cdm, 2020) == [
        (1, "LAB:500.LOW"),
        (2, "LAB:500.NORMAL"),
        (3, "LAB:500.HIGH"),
        (4, "LAB:500.HIGH"),
        (5, "LAB:500.NORMAL"),
        (6, "LAB:500"),
        (7, "LAB:500"),
        (8, "CPT4:83036"),
        (8, "LAB:500.LOW"),
        (9, "LAB:local/glucose"),
        (10, "LAB:500.HIGH"),
        (11, "LAB:500.POSITIVE"),
        (12, "LAB:500.HIGH"),
        (13, "LAB:500.777"),
        (14, "LAB:2000000005.LOW"),
        (15, "LAB:local/hdl 2_0.LOW"),
    ]
    tenths = (pytest.approx(6.9), pytest.approx(54.1))
    assert rows(cdm.found.ranges) == [
        (0, "local/hdl 2.0 8840", *tenths),
        (500, "8840", *tenths),
        (600, "8840", 1, 2),
    ]


def test_a_drug_is_its_ingredients_or_else_itself(cdm):
    expected = [(1, "DRUG:1"), (2, "DRUG:1"), (2, "DRUG:2"), (3, "DRUG:13"), (4, "DRUG:1"), (4, "HCPCS:J1815")]
    assert events_in(cdm, 2021) == [*expected, (5, "DRUG:local/aspirin 81 mg"), (6, "DRUG:2000000007")]


def test_a_row_is_counted_once_however_many_events_it_gives(cdm):
    no_code = {"no diagnosis or procedure code": 1}
    assert cdm.audit["drug_exposure"] == {"kept": 6, "duplicate": 1, **no_code}
    assert cdm.audit["measurement"] == {"kept": 141, "duplicate": 2, **no_code}


def test_a_day_has_one_number_of_a_test_in_each_unit_and_a_sentinel_is_none(cdm):
    assert rows(
        cdm.tables["code_event"].filter(pc.year(pc.field("event_date")) == 2022), "event_date", "code", "value", "unit"
    ) == [
        ("2022-01-01", "700.HIGH", 120, "8840"),
        ("2022-01-01", "700.NORMAL", 5.1, "8753"),
        ("2022-01-02", "700", None, None),
        ("2022-01-03", "700", None, None),
        ("2022-01-04", "700", 0, "drops/hour"),
        ("2022-01-04", "83036", None, None),
        ("2022-01-05", "700", -2.5, None),
    ]
