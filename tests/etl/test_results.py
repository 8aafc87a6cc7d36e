import pytest

from phevec.errors import InputError, SettingsError
from phevec.etl.results import RESULTS_PASSWORD_VARIABLE, Results, ResultsSettings

PLANTED = 987654321987
ATLAS = """
CREATE SCHEMA results;
CREATE TABLE results.cohort (
    subject_id bigint NOT NULL, cohort_definition_id int NOT NULL, cohort_start_date date NOT NULL, cohort_end_date date
);
INSERT INTO results.cohort VALUES (5, 99, '2000-01-01', '2000-01-02');
"""
THEIRS = "5|99|2000-01-01|2000-01-02"


@pytest.fixture
def results(spark, postgres, monkeypatch):
    monkeypatch.setenv(RESULTS_PASSWORD_VARIABLE, postgres.password)
    postgres.run(ATLAS)

    def make(cohort_id, subject, replace=False, schema="Results"):
        made = Results(spark, ResultsSettings(jdbc_url=postgres.url, jdbc_schema=schema, jdbc_user=postgres.user), "w")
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
    postgres.run("CREATE TABLE results.phevec_staging_w_7 (left_by_a_kill int)")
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
