from hashlib import sha256

import pytest

from phevec.errors import InputError, SettingsError, SetupError
from phevec.etl.results.erase import erase_from_results
from phevec.etl.results.push import PendingPush
from phevec.etl.results.schema import ResultsSchema
from phevec.etl.settings import RESULTS_PASSWORD_VARIABLE, ResultsSettings
from phevec.warehouse.forgotten import Forgotten
from tests.servers import free_ports

PLANTED = 987654321987
ATLAS = """
CREATE SCHEMA results;
CREATE TABLE results.cohort (
    subject_id bigint NOT NULL, cohort_definition_id int NOT NULL, cohort_start_date date NOT NULL, cohort_end_date date
);
INSERT INTO results.cohort VALUES (5, 99, '2000-01-01', '2000-01-02');
"""
THEIRS = "5|99|2000-01-01|2000-01-02"


def settings_of(postgres, **changes):
    return ResultsSettings(**{"jdbc_url": postgres.url, "jdbc_schema": "results", "jdbc_user": postgres.user} | changes)


@pytest.fixture
def results(spark, postgres, monkeypatch):
    monkeypatch.setenv(RESULTS_PASSWORD_VARIABLE, postgres.password)
    postgres.run(ATLAS)

    def make(cohort_id, subject, replace=False, schema="Results", table="cohort"):
        made = PendingPush(ResultsSchema(spark, settings_of(postgres, jdbc_schema=schema), "w"), table)
        intervals = spark.sql(
            f"""SELECT *, DATE'2020-02-29' AS cohort_start_date, DATE'2020-03-01' AS cohort_end_date
            FROM VALUES ({cohort_id}, {subject}L), (1000, 1L) AS t(cohort_definition_id, subject_id)"""
        )
        made.add_cohorts([cohort_id], intervals, intervals.select("cohort_definition_id"), replace=replace)
        made.add_table("vectors", spark.sql(f"SELECT {subject}L AS person_id, array(0.5F, -1F) AS embedding"))
        return made

    yield make
    postgres.run("DROP SCHEMA results CASCADE")


def contents(postgres):
    names = postgres.run("SELECT tablename FROM pg_tables WHERE schemaname = 'results'").split()
    return {name: postgres.run(f"SELECT * FROM results.{name} ORDER BY 1").split() for name in names}


def test_a_second_push_replaces_the_first_and_nothing_else(results, postgres):
    postgres.run(f"CREATE TABLE results.phevec_staging_{sha256(b'w').hexdigest()[:8]}_7 (left_by_a_kill int)")
    results(1, 7).write()
    assert results(1, PLANTED).write() == {"cohort": 1, "phevec_cohort_definition": 1, "phevec_vectors": 1}
    assert contents(postgres) == {
        "cohort": [THEIRS, f"{PLANTED}|1|2020-02-29|2020-03-01"],
        "phevec_cohort_definition": ["1|1"],
        "phevec_vectors": [f"{PLANTED}|{{0.5,-1}}"],
    }


def test_a_fault_in_the_last_table_undoes_the_first_and_shows_no_row(results, postgres):
    postgres.run("CREATE TABLE results.phevec_vectors (person_id bigint CHECK (person_id < 10), embedding real[])")
    postgres.run("INSERT INTO results.phevec_vectors VALUES (1, '{1}')")
    before = contents(postgres)
    with pytest.raises(InputError, match="constraints") as caught:
        results(1, PLANTED).write()
    assert str(PLANTED) not in str(caught.value)
    assert contents(postgres) == before


def test_a_cohort_that_atlas_wrote_is_replaced_only_on_request(results, postgres):
    with pytest.raises(InputError, match="cohort 99 that phevec did not write"):
        results(99, 7).write()
    assert contents(postgres) == {"cohort": [THEIRS]}
    results(99, 7, replace=True).write()
    assert contents(postgres)["cohort"] == ["7|99|2020-02-29|2020-03-01"]


def test_a_wrong_schema_or_password_is_named_and_the_password_is_not(results, monkeypatch):
    with pytest.raises(SettingsError, match="no schema result"):
        results(1, 7, schema="result").write()
    monkeypatch.setenv(RESULTS_PASSWORD_VARIABLE, "hunter2")
    with pytest.raises(InputError, match=f"refused the login.*{RESULTS_PASSWORD_VARIABLE}") as caught:
        results(1, 7)
    assert "hunter2" not in str(caught.value)


def test_the_forgotten_leave_all_that_phevec_pushed_and_nothing_else(results, postgres, spark):
    results(1, PLANTED).write()
    results(2, PLANTED).write()
    results(1, PLANTED, table=ResultsSettings().cohort_table).write()
    # Cohort 1 has a second member. ATLAS has since generated its own cohort 2, and 99 was always ATLAS's.
    postgres.run(f"""SET search_path = results;
        INSERT INTO cohort SELECT *, '2000-01-01' FROM (VALUES (7, 1), (8, 2), ({PLANTED}, 99)) AS added;
        UPDATE phevec_cohort_definition SET n_intervals = 2 WHERE cohort_definition_id = 1;
        ALTER TABLE phevec_vectors RENAME TO phevec_person_embedding;
        CREATE TABLE phevec_person_year_embedding AS SELECT * FROM (VALUES (7), ({PLANTED})) AS t(person_id);
        CREATE TABLE phevec_subtype_assignment AS SELECT * FROM phevec_person_year_embedding;
        CREATE TABLE phevec_staging_0123abcd_0 AS SELECT {PLANTED} AS subject_id;
        CREATE TABLE phevec_staging_0123abcd_1 AS SELECT 1 AS n_intervals;
        CREATE TABLE phevec_notes_of_an_analyst AS SELECT {PLANTED} AS person_id""")
    forgotten = Forgotten().including([PLANTED, 404])

    erased = erase_from_results(spark, settings_of(postgres), forgotten)
    assert (erased.rows, erased.not_ours) == (6, ("cohort 2 of results.cohort",))
    assert postgres.run("SELECT cohort_definition_id, subject_id FROM results.cohort ORDER BY 1, 2").split() == [
        "1|7",
        *("2|8", f"2|{PLANTED}"),
        *("99|5", f"99|{PLANTED}"),
    ]
    left = contents(postgres)
    assert {name for name in left if str(PLANTED) in str(left[name])} == {"cohort", "phevec_notes_of_an_analyst"}
    assert left["phevec_subtype_assignment"] == left["phevec_person_year_embedding"] == ["7"]
    assert results(1, 7).write()["cohort"] == 1


def test_an_erasure_that_cannot_reach_the_database_says_what_is_left_to_do(postgres, spark):
    assert erase_from_results(spark, ResultsSettings(), Forgotten()) is None
    away = settings_of(postgres, jdbc_url=f"jdbc:postgresql://127.0.0.1:{free_ports(1)[0]}/postgres")
    with pytest.raises(SetupError, match=r"not yet from the results database.*could not be reached.*forget` again"):
        erase_from_results(spark, away, Forgotten().including([PLANTED]))
