"""Tests that run in a process whose Spark Connect session already exists. test_connect.py starts it.

pyspark lets a process be a client of Spark Connect or run a Spark of its own, and not both.
"""

import os
import signal
import sys
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame

import phevec
from phevec.driver import shuffle_tasks
from phevec.errors import InputError, PhevecError, SetupError
from phevec.etl.sources.tables import CONDITION
from phevec.settings import SparkSettings
from phevec.spark import session
from phevec.warehouse import cluster_probe
from phevec.warehouse.location import Location
from phevec.warehouse.scratch import Scratch
from tests.etl.cdms import SMALLEST, read, write_tables
from tests.etl.meds.datasets import write_shard
from tests.published import published

# All that Databricks documents as open on serverless compute.
OPEN = {"spark.sql.legacy.timeParserPolicy", "spark.sql.session.timeZone", "spark.sql.ansi.enabled"}


@pytest.fixture(scope="module")
def spark():
    remote = SparkSession.builder.remote(os.environ["TEST_REMOTE"]).getOrCreate()
    yield remote
    remote.stop()


@pytest.fixture
def site():
    return Path(os.environ["TEST_SITE"])


@pytest.fixture
def serverless(monkeypatch):
    """The server is real, and the client is made to refuse phevec what serverless compute does."""

    def guarded(original):
        def call(conf, name, *rest):
            if name not in OPEN and sys._getframe(1).f_globals["__name__"].startswith("phevec"):
                raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {name} is not available.")
            return original(conf, name, *rest)

        return call

    def refused(*arguments, **options):
        raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST TABLE is not supported on serverless compute.")

    with session(SparkSettings()):
        pass
    for name in ("get", "set", "unset"):
        monkeypatch.setattr(RuntimeConf, name, guarded(getattr(RuntimeConf, name)))
    for name in ("cache", "persist", "checkpoint", "localCheckpoint"):
        monkeypatch.setattr(DataFrame, name, refused)


def test_a_schema_of_a_catalog_is_checked_with_no_cache_and_locked_properties(spark, site, tmp_path, serverless):
    spark.sql(f"CREATE DATABASE spark_catalog.omop LOCATION '{tmp_path}'")
    spark.sql("CREATE VIEW omop.person AS SELECT 1 AS person_id, 1950 AS year_of_birth")
    columns = "1 AS person_id, DATE'2020-01-15' AS condition_start_date, 'I10' AS condition_source_value"
    spark.sql(f"CREATE VIEW omop.condition_occurrence AS SELECT {columns}")
    checked = phevec.check(phevec.load_site(site, {"cdm.location": "catalog://spark_catalog.omop"}))
    assert (checked.tables, checked.usable_share) == (("person", "condition_occurrence"), 1)
    assert shuffle_tasks(spark.range(1)) == 200
    assert [view.viewName for view in spark.sql("SHOW VIEWS").collect()] == []


def test_meds_is_read_with_no_cache(spark, tmp_path, serverless):
    write_shard(tmp_path / "data/0.parquet", [(1, "1950-01-01", "MEDS_BIRTH"), (1, "2020-01-15", "ICD10CM/I10")])
    assert read(spark, tmp_path, CONDITION, "person_id", "date") == [(1, "2020-01-15")]


def test_a_url_that_only_the_server_reads_is_a_cdm(spark, tmp_path):
    write_tables(tmp_path / "an export [1]", **SMALLEST)
    spark.conf.set("fs.viewfs.mounttable.lake.link./omop", tmp_path.as_uri())
    assert read(spark, "viewfs://lake/omop", CONDITION, "person_id", "date", "value") == [(1, "2020-01-15", "E11.9")]
    (tmp_path / "an export [1]" / "death.csv").touch()
    with pytest.raises(InputError, match=r"death\.csv is empty"):
        read(spark, "viewfs://lake/omop", CONDITION)


def test_attach_and_a_schema_of_a_catalog_give_the_same_neighbours(spark, site, tmp_path):
    person = published(site, "person_embedding")["person_id"].iloc[0]
    query = f"SELECT person_id FROM similar_patients({person}, 5) ORDER BY person_id"
    phevec.attach(spark, site)
    attached = spark.sql(query).collect()
    assert len(attached) == 5
    spark.sql(f"CREATE DATABASE shared LOCATION '{tmp_path}'")
    phevec.register(phevec.load_site(site, {"spark.catalog_database": "spark_catalog.shared"}))
    assert (spark.catalog.currentDatabase(), spark.sql(query).collect()) == ("default", attached)
    analyst = SparkSession.builder.remote(os.environ["TEST_REMOTE"]).create()
    analyst.sql("USE spark_catalog.shared")
    assert analyst.sql(query).collect() == attached
    analyst.stop()


def test_an_answer_keeps_its_parameters_order_and_views_until_it_is_read(spark, site):
    people = sorted(published(site, "person")["person_id"], reverse=True)
    query = "SELECT person_id, person_id FROM person WHERE person_id > :least ORDER BY 1 DESC"
    answer = phevec.sql(site, query, {"least": people[3]})
    spark.range(0).createOrReplaceTempView("person")
    assert [tuple(row) for row in answer.collect()] == [(person, person) for person in people[:3]]


def test_a_parameter_of_any_type_is_a_value_and_never_sql(spark, site):
    texts = ["it's \\' OR '' = '${java.version}' --", ":p0\n†", ""]
    moment = datetime(2020, 2, 29, 23, 59, tzinfo=UTC)
    values = [*texts, -5, 2**62, 0.1, Decimal("1.50"), True, None, date(2020, 2, 29), [1, 2]]
    query = f"SELECT {', '.join(f':p{n}' for n in range(len(values)))}, 1-:p3, unix_seconds(:at) LIMIT :most"
    parameters = {f"p{n}": value for n, value in enumerate(values)} | {"at": moment, "most": 1}
    assert list(phevec.sql(site, query, parameters).first()) == [*values, 6, moment.timestamp()]
    named = phevec.sql(site, "SELECT count(*) FROM IDENTIFIER(:view)", {"view": "person"})
    assert named.first()[0] == len(published(site, "person"))


def test_the_servers_error_does_not_quote_the_row(spark, capfd):
    with pytest.raises(PhevecError, match="CAST_INVALID_INPUT") as caught, session(SparkSettings()):
        spark.range(1).selectExpr("cast(concat('secret', id) AS int)").collect()
    assert "secret" not in str(caught.value) + "".join(capfd.readouterr())


def test_ctrl_c_stops_the_servers_work_and_restores_the_session(spark):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    pressed = threading.Event()
    # A process that a shell started in the background ignores Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def press(stages, inflight_tasks, operation_id, done):
        if inflight_tasks and not pressed.is_set():
            pressed.set()
            os.kill(os.getpid(), signal.SIGINT)

    spark.registerProgressHandler(press)
    with pytest.raises(KeyboardInterrupt), session(SparkSettings()):
        spark.range(10**9, numPartitions=2).where("java_method('java.lang.Thread', 'sleep', 20L) = ''").count()
    spark.removeProgressHandler(press)
    assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"
    # Both of the server's cores were taken for months.
    assert spark.range(3).count() == 3


def test_a_server_that_cannot_see_the_warehouse_is_named_before_any_work(spark, site, monkeypatch):
    monkeypatch.setattr(Location, "url", property(lambda place: f"file:/not/mounted{place.path}"))
    with pytest.raises(SetupError, match=r"Spark cannot use the warehouse .*missing where Spark runs"):
        phevec.forget(site, [-1])


def test_executors_with_another_phevec_are_named_before_a_build_reads_anyone(spark, site, monkeypatch):
    monkeypatch.setattr(Scratch, "keep", lambda *_: pytest.fail("The build began"))
    monkeypatch.setattr(cluster_probe, "__version__", "0.0.1")
    with pytest.raises(SetupError, match=f"executors has phevec {phevec.__version__}, and this one has phevec 0.0.1"):
        phevec.build(site)
