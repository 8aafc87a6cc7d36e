import pytest
from py4j.protocol import Py4JError

from phevec.errors import PhevecError, SettingsError, SetupError
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.jdbc_database import JdbcDatabase
from phevec.etl.sources.reader import open_cdm
from phevec.etl.sources.tables import CONDITION
from tests.etl.cdms import extracted, read, rows

LOWEST, HIGHEST = -(2**63) + 1, 2**63 - 1
PASSWORD = "reader-secret-8812"


@pytest.fixture(scope="module")
def url(postgres):
    postgres.run(f"""
        CREATE SCHEMA "Cdm"; CREATE SCHEMA old_cdm; CREATE SCHEMA athena;
        CREATE TABLE old_cdm.person (person_id bigint, year_of_birth int);
        CREATE TABLE "Cdm"."PERSON" ("PERSON_ID" numeric(38, 0), "YEAR_OF_BIRTH" int);
        INSERT INTO "Cdm"."PERSON" VALUES ({LOWEST}, 1950), (1, 1950), ({HIGHEST}, 1950);
        CREATE TABLE "Cdm".condition_occurrence (
            person_id bigint, condition_start_datetime timestamp, condition_source_value char(8),
            condition_source_concept_id int);
        INSERT INTO "Cdm".condition_occurrence VALUES
            ({LOWEST}, '2018-08-03 23:59:59', 'E119', 0), (1, '2018-08-03 00:00:01', NULL, 5),
            ({HIGHEST}, '2018-08-03', '008', NULL), (NULL, '2018-08-03', 'I10', 0);
        CREATE TABLE "Cdm".death (person_id bigint, death_date date);
        CREATE VIEW athena.concept AS SELECT 5 AS concept_id, 'ICD10CM' AS vocabulary_id, 'I10' AS concept_code;
        CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}';
        ALTER ROLE reader SET default_transaction_read_only = on;
        GRANT USAGE ON SCHEMA "Cdm", athena TO reader;
        GRANT SELECT ON ALL TABLES IN SCHEMA "Cdm", athena TO reader;
    """)
    return postgres.url


@pytest.fixture
def login(monkeypatch):
    monkeypatch.setenv("PHEVEC_CDM_PASSWORD", PASSWORD)
    return {"jdbc_user": "reader", "jdbc_schema": "cdm", "jdbc_partitions": 3}


@pytest.fixture
def far_time_zone(spark):
    zones = spark._jvm.java.util.TimeZone
    before = zones.getDefault()
    zones.setDefault(zones.getTimeZone("Pacific/Auckland"))
    yield
    zones.setDefault(before)


def test_a_read_only_role_reads_a_whole_cdm_in_any_time_zone(spark, url, login, far_time_zone):
    cdm = extracted(spark, url, jdbc_vocabulary_schema="athena", **login)
    assert rows(cdm.events) == [
        (LOWEST, "2018-08-03", "ICD10CM", "E11.9"),
        (1, "2018-08-03", "ICD10CM", "I10"),
        (HIGHEST, "2018-08-03", "ICD9CM", "008"),
    ]
    assert cdm.audit == {"person": {"kept": 3}, "condition_occurrence": {"kept": 3, "unreadable person_id": 1}}


def test_reads_are_split_by_person_and_the_plan_shows_no_password(spark, url, login, capsys):
    with open_cdm(spark, CdmSettings.parse({"location": url, **login})) as cdm:
        conditions = cdm.read(CONDITION)
        assert set(rows(conditions.selectExpr("spark_partition_id()"))) == {(0,), (1,), (2,)}
        conditions.explain("extended")
    plan = capsys.readouterr().out
    assert "JDBCRelation" in plan
    assert PASSWORD not in plan


def test_a_database_of_another_kind_is_asked_for_each_table(spark, tmp_path):
    url, driver = f"jdbc:derby:memory:{tmp_path.name}", "org.apache.derby.jdbc.EmbeddedDriver"
    spark._jvm.java.lang.System.setProperty("derby.stream.error.file", str(tmp_path / "derby.log"))
    tables = {
        "person": "1 AS PERSON_ID, 1950 AS YEAR_OF_BIRTH",
        "condition_occurrence": "1 AS PERSON_ID, DATE'2020-01-15' AS CONDITION_START_DATE, 5 AS CONDITION_CONCEPT_ID",
    }
    for name, columns in tables.items():
        spark.sql(f"SELECT {columns}").write.jdbc(f"{url};create=true", f"omop.{name}", properties={"driver": driver})
    found = read(spark, url, CONDITION, "person_id", "date", jdbc_driver=driver, jdbc_schema="omop")
    assert found == [(1, "2020-01-15")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"jdbc_user": "owner"}, "refused the login"),
        ({"jdbc_schema": None}, r"several tables named person.*cdm\.jdbc_schema"),
        ({"jdbc_schema": "old_cdm"}, "may not read it"),
        ({"jdbc_schema": "nowhere"}, "has no person table"),
        ({"jdbc_driver": "org.example.Driver"}, r"no JDBC driver.*spark\.packages"),
    ],
)
def test_a_failure_names_its_cause_and_not_the_password(spark, url, login, changes, message):
    with pytest.raises(PhevecError, match=message) as error:
        read(spark, url, CONDITION, **(login | changes))
    assert PASSWORD not in str(error.value)


@pytest.mark.parametrize(
    "location",
    [
        f"jdbc:postgresql://db/omop?user=a&password={PASSWORD}",
        f"jdbc:sqlserver://db;PWD={PASSWORD}",
        f"jdbc:oracle:thin:a/{PASSWORD}@db",
        f"s3a://key:{PASSWORD}@bucket/cdm",
        f"s3a://key:{PASSWORD}/7@bucket/cdm",
    ],
)
def test_a_password_in_a_url_is_refused_unseen(location):
    with pytest.raises(SettingsError, match="PHEVEC_CDM_PASSWORD") as error:
        CdmSettings.parse({"location": location})
    assert PASSWORD not in str(error.value)


def test_a_server_that_is_away_is_worth_another_try():
    database = JdbcDatabase(None, "jdbc:postgresql://db/omop", CdmSettings.parse({"location": "/cdm"}))
    with pytest.raises(SetupError, match="could not be reached"), database.explained("Reading"):
        raise Py4JError("java.net.ConnectException: Connection refused")
