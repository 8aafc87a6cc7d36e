import logging
import socket
import sqlite3
import traceback
from contextlib import closing
from datetime import date

import duckdb
import numpy as np
import psycopg
import pytest

from phevec.errors import InputError, NotReady, SettingsError, SetupError
from phevec.etl.results.deliveries import require_nobody_erased
from phevec.etl.results.erase import erase_from_results
from phevec.etl.settings import RESULTS_PASSWORD_VARIABLE, ResultsSettings
from phevec.warehouse.forgotten import Forgotten
from tests.etl.results.deliveries import NAME, PLANTED, VECTOR, cohort, vectors, write
from tests.small_tables import database_of

ATLAS = """
CREATE TABLE "COHORT_OF_ANOTHER" (x int);
CREATE TABLE cohort (
    "SUBJECT_ID" bigint NOT NULL, cohort_definition_id int NOT NULL, cohort_start_date date NOT NULL,
    cohort_end_date date, CHECK (cohort_definition_id <> 13)
);
INSERT INTO cohort VALUES (5, 99, '2000-01-01', '2000-01-02')"""


class Results:
    """A results schema, read by its database's own driver."""

    def __init__(self, kind, connect, **settings):
        self.kind, self._connect, self._settings = kind, connect, settings

    def settings(self, **changes):
        return ResultsSettings(**{"cohort_table": "cohort", **self._settings, **changes})

    def run(self, statements):
        with closing(self._connect()) as connection:
            for statement in statements.split(";"):
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def contents(self):
        listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'results'"
        names = self.run("SELECT name FROM sqlite_master" if self.kind == "sqlite" else listed)
        return {name: sorted(self.run(f'SELECT * FROM "{name}"'), key=str) for (name,) in names}

    def members(self):
        return self.run('SELECT cohort_definition_id, "SUBJECT_ID" FROM cohort ORDER BY 1, 2')


@pytest.fixture
def on_postgres(postgres, monkeypatch):
    monkeypatch.setenv(RESULTS_PASSWORD_VARIABLE, postgres.password)
    login = {"user": postgres.user, "password": postgres.password, "options": "-csearch_path=results -cTimeZone=UTC"}
    results = Results(
        "postgresql",
        lambda: psycopg.connect(postgres.url.removeprefix("jdbc:"), autocommit=True, **login),
        jdbc_url=f"{postgres.url}?reWriteBatchedInserts=true&options=-cTimeZone%3DAsia/Tokyo",
        jdbc_schema="Results",
        jdbc_user=postgres.user,
    )
    results.run(f"CREATE SCHEMA results; {ATLAS}")
    yield results
    results.run("DROP SCHEMA results CASCADE")


@pytest.fixture
def on_duckdb(tmp_path):
    file = tmp_path / "results.duckdb"
    with duckdb.connect(file) as connection:
        connection.execute("CREATE SCHEMA results")
    results = Results(
        "duckdb",
        lambda: duckdb.connect(file).execute("USE results.results"),
        jdbc_url=f"jdbc:duckdb:{file}",
        jdbc_schema="Results",
    )
    results.run(ATLAS)
    return results


@pytest.fixture
def on_sqlite(tmp_path):
    file = tmp_path / "results.sqlite"
    results = Results("sqlite", lambda: sqlite3.connect(file, isolation_level=None), jdbc_url=f"sqlite:///{file}")
    results.run(ATLAS)
    return results


@pytest.fixture(params=["on_postgres", "on_duckdb", "on_sqlite"])
def results(request):
    return request.getfixturevalue(request.param)


def test_a_second_push_replaces_the_first_and_nothing_else(results):
    write(results.settings(), cohort(1, 7), vectors(7, 8))
    write(results.settings(), cohort(2, 8))
    pushed = write(results.settings(), cohort(1, PLANTED), vectors(PLANTED))
    assert results.members() == [(1, PLANTED), (2, 8), (99, 5)]
    days = results.run("SELECT cohort_start_date, cohort_end_date FROM cohort WHERE cohort_definition_id = 1")
    assert list(map(str, days[0])) == ["2020-02-29", "9999-12-31"]
    found = results.contents()
    _, name, created, model, size = found["phevec_cohort_definition"][0]
    assert (name, str(created)[:19], model, size) == (NAME, "2020-01-01 23:30:00", None, 1)
    if results.kind == "sqlite":
        assert found["phevec_person_embedding"] == [(PLANTED, 1)]
        people, places, numbers = zip(*found["phevec_person_embedding_value"], strict=True)
        assert (people, places) == ((PLANTED,) * 3, (1, 2, 3))
        assert pushed.rows["phevec_person_embedding_value"] == 3
    else:
        ((person, numbers, flagged),) = found["phevec_person_embedding"]
        assert (person, flagged) == (PLANTED, True)
    assert np.array_equal(np.float32(numbers), np.float32(VECTOR))


def test_a_fault_in_the_last_table_undoes_the_first_and_shows_no_row(results, caplog):
    for name in ("", "sqlalchemy", "sqlalchemy.engine", "sqlalchemy.pool"):
        caplog.set_level(logging.DEBUG, name)
    code = {
        "postgresql": "CheckViolation, SQLSTATE 23514",
        "duckdb": "ConstraintException",
        "sqlite": "IntegrityError, SQLITE_CONSTRAINT_CHECK",
    }[results.kind]
    for _ in ("with no tables of its own", "with them"):
        before = results.contents()
        with pytest.raises(InputError, match=rf"Inserting into \w+\.cohort failed \({code}\).*constraints") as caught:
            write(results.settings(), vectors(PLANTED), cohort(13, PLANTED))
        assert str(PLANTED) not in "".join(traceback.format_exception(caught.value)) + caplog.text
        assert caught.value.__context__ is None
        assert results.contents() == before
        write(results.settings(), vectors(7), cohort(1, 7))


def test_a_cohort_that_atlas_wrote_is_replaced_only_on_request(results):
    before = results.contents()
    with pytest.raises(InputError, match="cohort 99 that phevec did not write"):
        write(results.settings(), vectors(7), cohort(99, 7))
    assert results.contents() == before
    write(results.settings(), cohort(99, 7), replace=True)
    assert results.members() == [(99, 7)]


def test_its_own_table_gains_a_new_column_and_anothers_does_not(results):
    results.run("CREATE TABLE phevec_cohort_definition (n_intervals bigint, cohort_definition_id int)")
    write(results.settings(), cohort(1, 7))
    assert results.run("SELECT n_intervals, cohort_definition_name FROM phevec_cohort_definition") == [(1, NAME)]
    with pytest.raises(SettingsError, match="is no cohort table"):
        write(results.settings(cohort_table="cohort_of_another"), cohort(1, 7, table="cohort_of_another"))


def test_the_forgotten_leave_all_that_phevec_pushed_and_nothing_else(results, caplog):
    write(results.settings(), cohort(1, 7, PLANTED), vectors(7, PLANTED))
    write(results.settings(), cohort(2, PLANTED))
    write(results.settings(cohort_table="phevec_cohort"), cohort(1, PLANTED, table="phevec_cohort"))
    # ATLAS has since generated its own cohort 2, and 99 was always ATLAS's.
    results.run(f"""
        INSERT INTO cohort VALUES (8, 2, '2000-01-01', NULL), ({PLANTED}, 99, '2000-01-01', NULL);
        CREATE TABLE phevec_person_year_embedding AS SELECT 7 AS person_id UNION SELECT {PLANTED};
        CREATE TABLE phevec_subtype_assignment AS SELECT * FROM phevec_person_year_embedding;
        CREATE TABLE phevec_covariate AS SELECT {PLANTED} AS subject_id;
        CREATE TABLE phevec_staging_0123abcd_0 AS SELECT {PLANTED} AS subject_id;
        CREATE TABLE phevec_staging_0123abcd_1 AS SELECT 1 AS n_intervals;
        CREATE TABLE phevec_notes_of_an_analyst AS SELECT {PLANTED} AS person_id""")
    caplog.set_level(logging.DEBUG, "sqlalchemy")

    erased = erase_from_results(results.settings(), Forgotten().including([PLANTED, 404]))
    assert erased.rows == 7 + (len(VECTOR) if results.kind == "sqlite" else 0)
    assert [text.split(" of ")[0] for text in erased.not_ours] == ["cohort 2"]
    assert results.members() == [(1, 7), (2, 8), (2, PLANTED), (99, 5), (99, PLANTED)]
    left = results.contents()
    assert {name for name in left if str(PLANTED) in str(left[name])} == {"cohort", "phevec_notes_of_an_analyst"}
    assert left["phevec_subtype_assignment"] == left["phevec_person_year_embedding"] == [(7,)]
    assert str(PLANTED) not in caplog.text
    assert write(results.settings(), cohort(1, 7)).rows["cohort"] == 1, "the ledger followed the erasure"


def test_a_warehouse_that_still_holds_an_erased_person_is_not_pushed(tmp_path):
    with database_of(tmp_path, person=("person_id", [(7,), (PLANTED,)])) as db:
        require_nobody_erased(db, Forgotten().including([8]))
        with pytest.raises(NotReady, match="still holds people"):
            require_nobody_erased(db, Forgotten().including([8, PLANTED]))


def test_more_people_are_forgotten_than_one_list_holds(on_sqlite, tmp_path):
    people = range(PLANTED, PLANTED + 2500)
    write(on_sqlite.settings(), cohort(1, 7, *people))
    assert PLANTED.to_bytes(8) in (tmp_path / "results.sqlite").read_bytes()
    assert erase_from_results(on_sqlite.settings(), Forgotten().including(people)).rows == 2500
    assert on_sqlite.members() == [(1, 7), (99, 5)]
    assert PLANTED.to_bytes(8) not in (tmp_path / "results.sqlite").read_bytes()


def test_dates_in_sqlite_are_seconds_beside_a_cdm_of_ohdsis_tools(on_sqlite):
    on_sqlite.run("CREATE TABLE OBSERVATION_PERIOD AS SELECT 86400.0 AS observation_period_start_date")
    write(on_sqlite.settings(cohort_table="phevec_cohort"), cohort(1, 7, table="phevec_cohort"))
    days = (date(2020, 2, 29) - date(1970, 1, 1)).days
    assert on_sqlite.run("SELECT cohort_start_date FROM phevec_cohort") == [(days * 86400.0,)]


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_a_push_makes_a_missing_file_and_an_erasure_does_not(kind, tmp_path):
    file = tmp_path / "my results-1.db"
    settings = ResultsSettings.parse({"jdbc_url": f"jdbc:{kind}:{file.name}"}, base=tmp_path)
    assert erase_from_results(settings, Forgotten().including([7])).rows == 0
    assert not file.exists()
    write(settings, vectors(7))
    assert erase_from_results(settings, Forgotten().including([7])).rows
    file.write_text("person_id\n" * 1000)
    with pytest.raises(InputError, match="not a sound database"):
        write(settings, vectors(7))
    with pytest.raises(SetupError, match="no folder"):
        erase_from_results(ResultsSettings(jdbc_url=f"jdbc:{kind}:{tmp_path}/unmounted/x.db"), Forgotten())


def test_a_schema_may_name_its_database(on_postgres, on_duckdb, postgres):
    write(on_duckdb.settings(jdbc_schema="results.results"), cohort(1, 7))
    elsewhere = postgres.url.replace("/postgres", "/template1", 1)
    write(on_postgres.settings(jdbc_url=elsewhere, jdbc_schema="postgres.results"), cohort(1, 7))
    assert on_postgres.members() == on_duckdb.members() == [(1, 7), (99, 5)]


def test_a_wrong_schema_database_right_or_password_is_named_and_the_password_is_not(on_postgres, monkeypatch):
    with pytest.raises(SettingsError, match="no schema result"):
        write(on_postgres.settings(jdbc_schema="result"), vectors(7))
    with pytest.raises(InputError, match="no such database"):
        write(on_postgres.settings(jdbc_schema="omop.results"), vectors(7))
    on_postgres.run("CREATE ROLE looker LOGIN PASSWORD 'hunter2'; GRANT USAGE ON SCHEMA results TO looker")
    monkeypatch.setenv(RESULTS_PASSWORD_VARIABLE, "hunter2")
    with pytest.raises(InputError, match=r"Creating .* \(InsufficientPrivilege, SQLSTATE 42501\).*Grant"):
        write(on_postgres.settings(jdbc_user="looker"), vectors(7))
    with pytest.raises(InputError, match=f"Connecting .*refused the login.*{RESULTS_PASSWORD_VARIABLE}") as caught:
        write(on_postgres.settings(), vectors(7))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_is_away_is_worth_another_try():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"jdbc:postgresql://127.0.0.1:{not_listening.getsockname()[1]}/omop"
        away = ResultsSettings(jdbc_url=url, jdbc_schema="results")
        with pytest.raises(SetupError, match="could not be reached"):
            write(away, vectors(7))
        with pytest.raises(SetupError, match=r"not yet from the results database.*not be reached.*forget` again"):
            erase_from_results(away, Forgotten().including([PLANTED]))


def type_and_indexes(results):
    ((kind,),) = results.run(
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = 'phevec_person_embedding'::regclass AND attname = 'embedding'"
    )
    indexes = results.run("SELECT indexdef FROM pg_indexes WHERE schemaname = 'results'")
    return kind.rpartition(".")[2], sorted(text.partition(" USING ")[2].split()[0] for (text,) in indexes)


def test_pgvectors_column_follows_the_model_and_the_setting(on_postgres, pgvector):
    write(on_postgres.settings(pgvector=False), vectors(7))
    assert type_and_indexes(on_postgres) == ("real[]", [])
    for dimension, kind, indexes in [
        (3, "vector(3)", ["btree", "hnsw"]),
        (2000, "vector(2000)", ["btree", "hnsw"]),
        (2001, "vector(2001)", ["btree"]),
        (16_001, "real[]", ["btree"]),
        (3, "vector(3)", ["btree", "hnsw"]),
    ]:
        pushed = write(on_postgres.settings(), vectors(7, vector=[0.25] * dimension))
        assert type_and_indexes(on_postgres) == (kind, indexes)
        assert ("2,000 dimensions" in str(pushed)) == (dimension == 2001)
    with pytest.raises(InputError, match="constraints"):
        write(on_postgres.settings(), vectors(8, vector=[1.0] * 5), cohort(13, 8))
    assert type_and_indexes(on_postgres) == ("vector(3)", ["btree", "hnsw"])
    assert on_postgres.contents()["phevec_person_embedding"] == [(7, "[0.25,0.25,0.25]", True)]
    write(on_postgres.settings(pgvector=False), vectors(7))
    assert type_and_indexes(on_postgres) == ("real[]", ["btree"])


def test_a_column_that_a_view_reads_keeps_its_type(on_postgres, pgvector):
    view = "CREATE VIEW own AS SELECT embedding FROM phevec_person_embedding"
    write(on_postgres.settings(pgvector=False), vectors(7))
    on_postgres.run(view)
    assert "a view or an index depends on it" in str(write(on_postgres.settings(), vectors(7, 8)))
    assert len(on_postgres.run("SELECT embedding[1] FROM own")) == 2
    on_postgres.run("DROP VIEW own")
    write(on_postgres.settings(), vectors(7))
    on_postgres.run(view)
    assert not write(on_postgres.settings(), vectors(8)).notes
    with pytest.raises(InputError, match=r"cannot become .*vector\(2\)"):
        write(on_postgres.settings(), vectors(7, vector=[1.0, 2.0]))


@pytest.mark.parametrize("password", ["hunter/2", "hunter;2", "2hunter?"])
def test_a_password_with_a_separator_is_refused_and_a_user_with_a_domain_is_not(password):
    with pytest.raises(SettingsError, match=RESULTS_PASSWORD_VARIABLE) as caught:
        ResultsSettings.parse({"jdbc_url": f"postgresql://phevec:{password}@db/omop"})
    assert "hunter" not in str(caught.value)
    for url in ("jdbc:sqlserver://db:1433;user=me@corp", "jdbc:postgresql://[::1]:5432/omop?user=me@corp"):
        assert ResultsSettings.parse({"jdbc_url": url}).jdbc_url == url
