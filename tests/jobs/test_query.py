"""The routes to the published state: the command line, a notebook, the script, a catalog, and DuckDB."""

import io
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest
from deltalake import DeltaTable
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

import phevec
from phevec.errors import SettingsError
from phevec.jobs.cli import main
from phevec.query import catalog, library, statements
from phevec.query.catalog import keep_registered
from phevec.spark import delta_package, session
from phevec.warehouse.store import Warehouse

MANUAL = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
NEAREST = "SELECT person_id FROM similar_patients(42, top => 10) ORDER BY rank"


@pytest.fixture(scope="module")
def site(new_served_site, tmp_path_factory):
    """Its latest version of person_embedding is unpublished and empty, as a killed job might leave it."""
    file = new_served_site(tmp_path_factory.mktemp("query") / "it's; here")
    phevec.register(file)
    DeltaTable(file.parent / "warehouse" / "tables" / "person_embedding").delete()
    return file


@pytest.fixture(scope="module")
def nearest(site):
    found = ids(phevec.sql(site, NEAREST))
    assert len(found) == 10
    return found


@pytest.fixture
def run(site, capsys, monkeypatch):
    monkeypatch.delenv("PHEVEC_DEBUG", raising=False)

    def command(*arguments):
        exit_code = main(["sql", "-c", str(site), "--format", "csv", *map(str, arguments)])
        return exit_code, *capsys.readouterr()

    return command


def ids(frame):
    return [row.person_id for row in frame.collect()]


def test_a_file_runs_in_turn_and_a_parameter_stays_text(run, tmp_path):
    file = tmp_path / "saved on Windows.sql"
    script = "CREATE OR REPLACE TEMP VIEW mine AS SELECT 'a;b' AS a; -- don't\nSELECT a, :b AS b, :c AS c FROM mine;\n"
    file.write_text(script, encoding="utf-8-sig", newline="\r\n")
    text = "x' OR '1' = '1'; ${env:HOME}"
    assert run("--file", file, "--param", f"b={text}", "--param", "c=008") == (0, f"a,b,c\na;b,{text},008\n", ANY)


def test_a_pipe_is_a_script(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("SELECT 1 AS a; SELECT 2 AS b"))
    assert run() == (0, "a\n1\n\nb\n2\n", "")


def test_a_search_imports_nothing_slow(site, nearest):
    program = "import sys; from phevec.jobs.cli import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    command = [sys.executable, "-c", program, "sql", "-c", site, "--format", "csv", NEAREST]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert list(map(int, done.stdout.split()[1:])) == nearest
    assert not {"pyspark", "py4j", "pandas", "mlflow", "torch"} & set(done.stderr.split())


def test_spark_takes_over_before_a_row_is_printed_and_says_why(run):
    assert run("SELECT 1.10 AS a") == (
        0,
        "a\n1.10\n",
        "Spark runs this statement, because it computes with decimals.\n",
    )
    exit_code, out, err = run("SELECT upper('ß') AS a")
    assert (exit_code, out, "DuckDB stopped" in err) == (0, "a\nSS\n", True)


def test_a_script_keeps_its_views_and_properties(run, spark):
    script = """CREATE OR REPLACE TEMP VIEW visit AS SELECT 1 AS n; SET spark.sql.groupByOrdinal = false;
        SELECT count(*) AS n FROM visit; SELECT count(*) AS n FROM person WHERE person_id IN (1, 2) GROUP BY 1"""
    try:
        assert run(script)[:2] == (0, "n\n1\n\nn\n2\n")
    finally:
        spark.conf.unset("spark.sql.groupByOrdinal")
    assert "spark.conf" in run("SELECT 1", "--set", "spark.conf.spark.sql.ansi.doubleQuotedIdentifiers=true")[2]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["SELECT * FROM cohort"], 6, "Run `phevec cohort` first"),
        (["SELECT * FROM high_risk('008')"], 6, "Run `phevec predict` first"),
        (["SELECT * FROM persons"], 5, "There is no view persons"),
        (["SELECT :id"], 5, "needs a value for :id"),
        (["SELECT ':id'", "--param", "id=987654321"], 2, "no parameter :id"),
        (["SELECT 1 FROM person WHERE person_id 987654321"], 5, "Syntax error"),
        (["SELECT date(:day)", "--param", "day=x987654321"], 5, "Write dates as 2020-12-31"),
        (["SELECT raise_error('phevec: ' || 987654321)"], 1, "withheld"),
        (["SELECT * FROM similar_patients(987654321)"], 5, "That person has no vector"),
        (["--file", "missing.sql"], 5, "missing.sql cannot be read"),
    ],
)
def test_a_fault_is_explained_without_a_value(run, arguments, exit_code, message):
    found, _, err = run(*arguments)
    assert (found, message in err, "987654321" in err) == (exit_code, True, False), err


def assert_read_only(spark, site):
    for statement in (
        "DELETE FROM person",
        "UPDATE person SET sex = 'x'",
        "INSERT INTO person SELECT * FROM person",
        "INSERT OVERWRITE person SELECT * FROM person LIMIT 1",
        "MERGE INTO person USING (SELECT 42 AS id) ON id = person_id WHEN MATCHED THEN DELETE",
        "TRUNCATE TABLE person",
    ):
        with pytest.raises((PySparkException, Py4JError)):
            spark.sql(statement)
    assert Warehouse(site.parent / "warehouse").unpublished_commits("person") == []


def test_a_notebook_gets_every_view_and_function(spark, site, nearest):
    notebook = spark.newSession()
    phevec.attach(notebook, site)
    assert {row.viewName for row in notebook.sql("SHOW VIEWS").collect()} == set(library.view_names())
    assert ids(notebook.sql(NEAREST)) == nearest
    assert_read_only(notebook, site)
    for call in re.findall(r"`FROM ((?:cohort_embedding|similar_codes).*)`", MANUAL):
        assert notebook.sql(f"SELECT * FROM {call}").count() == (20 if "codes" in call else 0)


def test_the_script_needs_no_python_and_reads_the_published_versions(spark, site, nearest):
    plain = spark.newSession()
    for statement in statements.split((site.parent / "warehouse" / "attach.sql").read_text()):
        plain.sql(statement)
    assert {row.viewName for row in plain.sql("SHOW VIEWS").collect()} == set(library.view_names())
    assert ids(plain.sql(NEAREST)) == nearest
    assert_read_only(plain, site)


def test_the_manuals_recipe_gives_sparks_answer(site, nearest, monkeypatch):
    monkeypatch.chdir(site.parent)
    names = {}
    exec(re.search(r"## From delta-rs.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1], names)
    assert [person for person, _ in names["nearest"]] == nearest


@pytest.fixture
def database(spark, tmp_path):
    spark.sql(f"CREATE DATABASE shared LOCATION '{tmp_path / 'catalog'}'")
    yield "shared"
    spark.sql("DROP DATABASE shared CASCADE")


def test_a_catalog_follows_each_publish(spark, new_served_site, database, nearest, monkeypatch):
    site = phevec.load_site(new_served_site(), {"spark.catalog_database": database})
    phevec.cohort(site, 1, "SELECT 42 AS subject_id, '2020-01-01' AS cohort_start_date")
    analyst = spark.newSession()
    analyst.range(0).createTempView("person_embedding")
    assert analyst.sql("SELECT subject_id FROM shared.cohort").collect() == [(42,)]
    analyst.sql("USE shared")
    assert ids(analyst.sql(NEAREST)) == nearest
    comments = {row.col_name: row.comment for row in analyst.sql("DESCRIBE shared.person_embedding").collect()}
    assert comments["data_through"] == "Date of the last event that the vector saw."
    assert "/tables/cohort` VERSION AS OF 0" in (Path(site.warehouse) / "attach.sql").read_text()

    def cohorts():
        counts = "SELECT (SELECT count(*) FROM cohort), (SELECT count(*) FROM cohort_definition)"
        return tuple(analyst.sql(counts).collect()[0])

    def die_after(views):
        def create_view(*arguments):
            original(*arguments)
            if next(created) == views:
                raise MemoryError

        created = itertools.count(1)
        monkeypatch.setattr(catalog, "_create_view", create_view)

    original = catalog._create_view
    die_after(1)
    with pytest.raises(MemoryError):
        phevec.cohort(site, 2, "SELECT 43 AS subject_id, '2020-01-01' AS cohort_start_date")
    assert cohorts() == (1, 1)
    # Four tables changed, so the fifth view is the first after the switch.
    die_after(5)
    with pytest.raises(MemoryError):
        phevec.register(site)
    assert cohorts() == (2, 2)


def test_somebody_elses_view_is_never_replaced(spark, site, database):
    spark.sql("CREATE VIEW shared.person AS SELECT 'theirs' AS owner")
    settings = phevec.load_site(site, {"spark.catalog_database": database})
    with session(settings.spark), pytest.raises(SettingsError, match="already has person"):
        keep_registered(spark, Warehouse(settings.warehouse), database)
    assert [row.viewName for row in spark.sql("SHOW VIEWS IN shared").collect() if not row.isTemporary] == ["person"]
    assert spark.table("shared.person").first().owner == "theirs"


@pytest.mark.slow
def test_a_real_spark_sql_loads_the_script_and_sees_a_hive_catalog(site, nearest, tmp_path):
    programs = Path(sys.executable).parent
    options = {"cwd": tmp_path, "env": os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}}
    options["env"]["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    hive = ["--set", "spark.catalog_database=shared", "--set", "spark.conf.spark.sql.catalogImplementation=hive"]
    subprocess.run([programs / "phevec", "register", "-c", site, *hive], check=True, **options)
    command = re.search(r"```sh\nspark-sql(.*?)-i warehouse", MANUAL, re.DOTALL)[1].replace("\\", "").split()
    assert delta_package() in command
    stored = f"DROP TEMPORARY FUNCTION similar_patients; USE shared; {NEAREST}"
    script = ["-i", site.parent / "warehouse" / "attach.sql", "-e", f"{NEAREST}; {stored}"]
    done = subprocess.run(
        [programs / "spark-sql", "--conf", "spark.ui.enabled=false", *command, *script],
        capture_output=True,
        text=True,
        **options,
    )
    assert [int(line) for line in done.stdout.splitlines() if line.isdigit()] == nearest * 2, done.stderr[-3000:]
