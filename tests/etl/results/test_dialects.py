"""Databases that cannot be had here: their real dialects and drivers, on a connection that only takes notes."""

import os
import re
import sys
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
import sqlglot

from phevec.errors import InputError, SettingsError, SetupError
from phevec.etl.results import schema
from phevec.etl.results.address import address_of
from phevec.etl.results.engine import engine_for
from phevec.etl.results.erase import erase_from_results
from phevec.etl.results.failures import step
from phevec.etl.settings import RESULTS_PASSWORD_VARIABLE, ResultsSettings
from phevec.warehouse.forgotten import Forgotten
from tests.etl.results.deliveries import PLANTED, cohort, vectors, write

# The JDBC URL, sqlglot's name, and the most parameters in one statement.
SERVERS = {
    "mssql": ("jdbc:sqlserver://127.0.0.1;databaseName=omop", "tsql", 2099),
    "oracle": ("jdbc:oracle:thin:@//127.0.0.1:1521/omop", "oracle", 65_535),
    "redshift": ("jdbc:redshift://127.0.0.1/omop", "redshift", 32_767),
    "snowflake": ("jdbc:snowflake://org-site.snowflakecomputing.com/?db=omop", "snowflake", 16_384),
}
LONGEST = "c" * 40
PEOPLE = range(PLANTED, PLANTED + 1100)


@pytest.fixture
def snowflake():
    if not (folder := os.environ.get("PHEVEC_TEST_SNOWFLAKE")):
        pytest.skip("PHEVEC_TEST_SNOWFLAKE does not name a folder with snowflake-sqlalchemy")
    sys.path.append(folder)
    yield
    sys.path.remove(folder)


class Notes:
    """A DB-API connection and cursor. It knows each table's columns and number of rows, and nothing of their values."""

    rowcount, description, arraysize, outputtypehandler = -1, None, 1, None

    def __init__(self, kind):
        self.kind, self.statements, self.columns, self.sizes, self.fails_at = kind, [], {}, {}, None

    def execute(self, text, parameters=(), times=1):
        self.statements.append((text.strip(), len(parameters)))
        if self.fails_at and self.fails_at in text:
            raise RuntimeError(f"a row of {PLANTED}")
        verb, table = text.split()[0], re.search(r"results\.(\w+)", text)[1]
        names, self.rows = ["answer"] if verb == "SELECT" else [], []
        if verb == "CREATE":
            found = re.findall(r"\n\t(\w+) ", text)
            self.columns[table] = [name.upper() if self.kind in ("oracle", "snowflake") else name for name in found]
        elif verb == "DROP":
            del self.columns[table]
        elif verb == "DELETE":
            self.sizes[table] = 0
        elif verb == "INSERT":
            self.sizes[table] += times * len(parameters) // len(self.columns[table])
        elif "SELECT *" in text:
            names = self.columns[table]
        elif "count(*)" in text or "max(" in text:
            self.rows = [(self.sizes.get(table, 0) if "count(*)" in text else len(PEOPLE),)]
        elif verb == "SELECT":
            self.rows = [(person,) for person in PEOPLE] if "DISTINCT" in text else [(1,)]
        self.description = [(name, None, None, None, None, None, None) for name in names] or None

    def executemany(self, text, rows):
        assert len(rows) <= 16_384
        self.execute(text, rows[0], len(rows))

    def fetchall(self, *_):
        rows, self.rows = self.rows, []
        return rows

    fetchmany = fetchall

    def fetchone(self):
        return next(iter(self.fetchall()), None)

    def cursor(self):
        return self

    def commit(self):
        self.statements.append(("COMMIT", 0))

    def close(self, *_, **__):
        pass

    rollback = setinputsizes = close


@pytest.fixture(params=SERVERS)
def notes(request, monkeypatch):
    if request.param == "snowflake":
        request.getfixturevalue("snowflake")
    notes = Notes(request.param)

    def engine(address):
        # Nothing asks the server for its version, so each dialect writes for its default.
        dialect = engine_for(address).dialect
        return sa.Engine(sa.NullPool(lambda: notes), dialect, address.url)

    listing = {
        "get_schema_names": lambda: ["results"],
        "get_table_names": lambda _: list(notes.columns),
        "get_view_names": lambda _: [],
    }
    monkeypatch.setattr(schema, "engine_for", engine)
    monkeypatch.setattr(schema, "inspect", lambda _: SimpleNamespace(**listing))
    return notes


def settings_for(kind):
    return ResultsSettings(jdbc_url=SERVERS[kind][0], jdbc_schema="results", cohort_table=LONGEST)


@pytest.mark.slow
def test_every_statement_is_in_the_databases_dialect_and_within_its_limits(notes):
    settings, (_, dialect, most_parameters) = settings_for(notes.kind), SERVERS[notes.kind]
    write(settings, vectors(*PEOPLE, vector=[0.5] * 16), cohort(1, *PEOPLE, table=LONGEST))
    verbs = [text.split()[0] for text, _ in notes.statements if not text.startswith("SELECT")]
    assert re.fullmatch(r"(COMMIT )*(CREATE ){4}(DELETE (INSERT )+){4}COMMIT", " ".join(verbs))
    assert notes.sizes["phevec_person_embedding_value"] == len(PEOPLE) * 16

    ledger = notes.columns[f"phevec_{LONGEST}_definition"]
    gone = ledger.pop(1)
    # These notes miscount the rows of a table that gains a column, so this push is stopped after its ALTER.
    notes.fails_at = f"DELETE FROM results.phevec_{LONGEST}"
    with pytest.raises(InputError, match="Deleting the old rows"):
        write(settings, cohort(1, *PEOPLE, table=LONGEST))
    notes.fails_at, notes.sizes[LONGEST] = None, len(PEOPLE)
    ledger.append(gone)
    erase_from_results(settings, Forgotten().including(PEOPLE))

    assert {text.split()[0] for text, _ in notes.statements} >= {"ALTER", "UPDATE"}
    assert max(count for _, count in notes.statements) <= most_parameters
    assert max(count for text, count in notes.statements if " IN (" in text) <= 1001
    for text in {re.sub(r"\), \(.*", ")", text, flags=re.DOTALL) for text, _ in notes.statements}:
        tree = sqlglot.parse_one(re.sub(r"%\(\w+\)s|%s|:\w+", "1", text), read=dialect)
        for name in tree.find_all(sqlglot.exp.Identifier):
            assert len(name.name) <= 63
            # OHDSI's SQL quotes nothing, and these two fold such names to upper case.
            assert not (notes.kind in ("oracle", "snowflake") and name.quoted and name.name.islower()), text
    created = " ".join(text for text, _ in notes.statements if text.startswith("CREATE"))
    assert ("person_id NUMBER(19)" if notes.kind == "oracle" else "person_id BIGINT") in created
    assert re.search(r"cohort_start_date DATE\b", created)


@pytest.mark.slow
def test_where_ddl_commits_a_failed_push_drops_the_tables_that_it_made(notes):
    notes.fails_at = f"INSERT INTO results.{LONGEST}"
    with pytest.raises(InputError, match=r"Inserting into .* \(RuntimeError\)") as caught:
        write(settings_for(notes.kind), vectors(7), cohort(1, 7, table=LONGEST))
    assert str(PLANTED) not in str(caught.value)
    assert sum(text.startswith("DROP") for text, _ in notes.statements) == 4 * (notes.kind in ("oracle", "snowflake"))


@pytest.mark.slow
def test_each_drivers_code_is_found_and_its_text_is_not(snowflake):
    import mssql_python
    import oracledb
    import redshift_connector
    from snowflake.connector.errors import ProgrammingError

    text = f"a row of {PLANTED}"
    for error, said in [
        (mssql_python.IntegrityError(text, text, sqlstate="23000", native_error=547), "SQLSTATE 23000, error 547"),
        (oracledb.DatabaseError(oracledb._Error(f"ORA-01031: {text}", code=1031)), "ORA-01031"),
        (redshift_connector.ProgrammingError({"C": "42501", "M": text}), "SQLSTATE 42501"),
        (ProgrammingError(text, errno=3001, sqlstate="42501"), "SQLSTATE 42501, error 3001"),
    ]:
        with pytest.raises(InputError) as caught, step("Inserting"):
            raise sa.exc.DBAPIError("INSERT", [PLANTED], error)
        assert str(caught.value).startswith(f"Inserting failed ({type(error).__name__}, {said}). ")
        assert str(PLANTED) not in str(caught.value)


def given_to_the_driver(url, **more):
    engine = engine_for(address_of(ResultsSettings(jdbc_url=url, **{"jdbc_schema": "results", **more})))
    positional, named = engine.dialect.create_connect_args(engine.url)
    return str([*positional, *(f"{name}={value}" for name, value in named.items())])


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("jdbc:postgresql:omop", "host=localhost port=5432 dbname=omop"),
        ("jdbc:postgresql://[::1]:5433/my%20db?user=ann", "host=::1 port=5433 user=ann"),
        ("jdbc:postgresql://a,b:6/omop?targetServerType=primary", "host=a,b port=5432,6 attrs=read-write"),
        ("jdbc:postgresql://a/omop?ssl=true&currentSchema=x", "sslmode=verify-full"),
        ("jdbc:postgresql://a/omop?ssl&sslfactory=org.postgresql.ssl.NonValidatingFactory", "sslmode=require"),
        ("jdbc:postgresql://a/omop?ssl=true&sslmode=verify-ca&sslrootcert=/r.crt", "sslmode=verify-ca cert=/r.crt"),
        ("postgresql://a/omop?sslmode=require", "host=a dbname=omop sslmode=require"),
    ],
)
def test_a_url_of_postgresql_keeps_its_meaning(url, parts):
    given = given_to_the_driver(url)
    assert all(f"{part}'" in given for part in parts.split()), given


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "schema_name", "parts"),
    [
        ("jdbc:sqlserver://a:1434;databaseName=cdm;encrypt=true", "omop.dbo", "Server=a,1434; =omop; Encrypt=yes"),
        ("jdbc:sqlserver://a;instanceName=b;integratedSecurity=true;", "dbo", r"=a\\b; Trusted_Connection=yes"),
        ("jdbc:oracle:thin:@a:1521:xe", "results", "(HOST=a) (SID=xe)"),
        ("jdbc:oracle:thin:@//a:1521/omop", "results", "dsn=a:1521/omop"),
        ("jdbc:redshift://a/cdm?ssl=true", "omop.results", "host=a port=5439 database=omop sslmode=verify-full"),
        ("jdbc:snowflake://o-s.snowflakecomputing.com/?warehouse=w", "d.s", "account=o-s database=d warehouse=w"),
    ],
)
def test_the_other_urls_keep_theirs(url, schema_name, parts, monkeypatch, request):
    if "snowflake" in url:
        request.getfixturevalue("snowflake")
    monkeypatch.setenv(RESULTS_PASSWORD_VARIABLE, "p@ss/word")
    given = given_to_the_driver(url, jdbc_schema=schema_name, jdbc_user="ann")
    assert all(part in given for part in [*parts.split(), "=ann", "=p@ss/word"]), given


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("jdbc:mysql://a/omop", "one of postgresql"),
        ("jdbc:redshift:iam://a/omop", "this form"),
        ("jdbc:sqlserver://a;trustStore=/x.jks", "Only Java's driver knows truststore"),
        ("jdbc:postgresql://a/omop?sslfactory=our.Own", "Only Java's driver knows sslfactory"),
        ("jdbc:duckdb:", "path of the database's file"),
        ("sqlite:///:memory:", "path of the database's file"),
        ("postgresql://ann:hunter2@a/omop", "take the password out"),
    ],
)
def test_a_url_that_would_mean_something_else_is_refused(url, message):
    with pytest.raises(SettingsError, match=message):
        address_of(ResultsSettings.parse({"jdbc_url": url, "jdbc_schema": "results"}))


def test_a_missing_driver_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "oracledb", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[oracle\]'"):
        write(settings_for("oracle"), vectors(7))
