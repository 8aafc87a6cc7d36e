"""What `push` wrote, as pgvector and R read it."""

import os
import re
import subprocess
from pathlib import Path

import duckdb
import numpy as np
import pytest

import phevec
from phevec.errors import NotReady, SetupError

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ENTRIES = """SELECT person_id, day AS cohort_start_date FROM person
    CROSS JOIN (SELECT DATE'1900-01-01' AS day UNION ALL SELECT DATE'2015-06-01' UNION ALL SELECT DATE'2019-06-01')
    WHERE person_id <= 30"""
# OHDSI's packages are on no registry that the tests use. These functions stand for the six that the builder calls.
R_STUDY = """
ohdsi <- list(
  render = function(sql, ..., warnOnMissingParameters) {
    for (name in names(list(...))) sql <- gsub(paste0("@", name), toString(list(...)[[name]]), sql)
    sql
  },
  translate = function(sql, ...) gsub("#", "", sql),
  dbms = function(connection) "duckdb",
  querySql = function(connection, sql, snakeCaseToCamelCase) {
    rows <- DBI::dbGetQuery(connection, sql)
    setNames(rows, gsub("_(.)", "\\\\U\\\\1", names(rows), perl = TRUE))
  },
  querySqlToAndromeda = function(connection, sql, andromeda, andromedaTableName, ...) {
    andromeda[[andromedaTableName]] <- ohdsi$querySql(connection, sql)
  },
  andromeda = function(...) list2env(list(...))
)
conf <- list2env(list(`::` = function(package, name) ohdsi[[deparse(substitute(name))]]))
source(commandArgs(TRUE)[1], local = conf)
connection <- DBI::dbConnect(duckdb::duckdb(), "results.duckdb", read_only = TRUE)
DBI::dbExecute(connection, "CREATE TEMP TABLE cohort_person AS
  SELECT row_number() OVER (ORDER BY subject_id DESC, cohort_start_date) AS row_id, *
  FROM phevec_cohort WHERE cohort_definition_id = 1 AND subject_id > 10")
build <- function(cohortId = 1, runId = commandArgs(TRUE)[2]) {
  settings <- conf$createPhevecCovariateSettings("main", cohortId, runId)
  # As FeatureExtraction::getDbCovariateData calls a builder.
  do.call(eval(parse(text = attr(settings, "fun")), conf), list(
    connection = connection, tempEmulationSchema = NULL, cdmDatabaseSchema = "main", cohortTable = "#cohort_person",
    cohortIds = -1, cdmVersion = "5", rowIdField = "row_id", covariateSettings = settings,
    targetCovariateTable = NULL, aggregated = FALSE, minCharacterizationMean = 0
  ))
}
data <- build()
stopifnot(
  inherits(data, "CovariateData"),
  identical(names(data$covariates), c("rowId", "covariateId", "covariateValue")),
  setequal(data$covariates$covariateId, data$covariateRef$covariateId),
  data$covariateRef$analysisId == data$analysisRef$analysisId, data$analysisRef$isBinary == "N"
)
write.csv(merge(ohdsi$querySql(connection, "FROM cohort_person"), data$covariates), "loaded.csv")
refusal <- function(...) tryCatch(build(...), error = conditionMessage)
stopifnot(
  grepl("of svd/1 from run [0-9a-f]{32}, not from run theirs", refusal(runId = "theirs")),
  grepl("push --covariates 9", refusal(cohortId = 9)),
  grepl("^30 entries .* were not pushed", refusal(cohortId = 2))
)
for (example in commandArgs(TRUE)[-(1:2)]) parse(text = example)
"""


@pytest.fixture(scope="module")
def site(new_served_site):
    site = phevec.load_site(new_served_site())
    phevec.cohort(site, 1, ENTRIES)
    phevec.cohort(site, 2, ENTRIES.replace("<= 30", "<= 20"))
    return site


def test_pgvectors_neighbours_are_those_of_similar_patients(site, postgres, pgvector, monkeypatch):
    monkeypatch.setenv("PHEVEC_RESULTS_PASSWORD", postgres.password)
    postgres.run("CREATE SCHEMA nearest")
    results = {"jdbc_url": postgres.url, "jdbc_schema": "nearest", "jdbc_user": postgres.user}
    phevec.push(phevec.load_site(site, {"results": results}), embeddings=True)
    (manual,) = re.findall(r"```pgsql\n(.*?)```", (ROOT / "docs" / "ohdsi.md").read_text(), re.DOTALL)
    search = f"SET search_path = {pgvector}; {manual.replace('results.', 'nearest.')}"
    assert "_hnsw" in postgres.run(search.replace("\nSELECT", "\nSET enable_seqscan = off; EXPLAIN SELECT", 1))
    expected = phevec.sql(site, "SELECT person_id, similarity FROM similar_patients(42) ORDER BY rank").collect()
    found = [line.split("|") for line in postgres.run(f"SET enable_indexscan = off; {search}").split()]
    assert [int(person) for person, _ in found] == [row.person_id for row in expected]
    assert [float(cosine) for _, cosine in found] == pytest.approx([row.similarity for row in expected], abs=1e-5)


def test_r_gives_each_row_of_a_study_the_vector_of_its_own_entry(site, tmp_path):
    if not (rscript := os.environ.get("PHEVEC_TEST_RSCRIPT")):
        pytest.skip("PHEVEC_TEST_RSCRIPT does not name an Rscript that has the package duckdb")
    pushing = phevec.load_site(site, {"results.jdbc_url": f"jdbc:duckdb:{tmp_path}/results.duckdb"})
    phevec.push(pushing, [1], covariates=[1, 2])
    phevec.push(pushing, covariates=[2])
    (tmp_path / "study.R").write_text(R_STUDY)
    (example,) = re.findall(r"```r\n(.*?)```", (ROOT / "docs" / "ohdsi.md").read_text(), re.DOTALL)
    ((run_id,),) = phevec.sql(site, "SELECT run_id FROM model").collect()
    command = [rscript, "study.R", ROOT / "conf" / "phevec_covariates.R", run_id, example]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    query = f"""SELECT subjectId, cohortStartDate, list(covariateId ORDER BY covariateId),
        list(covariateValue ORDER BY covariateId) FROM '{tmp_path}/loaded.csv' GROUP BY ALL ORDER BY 1, 2"""
    loaded = duckdb.connect().sql(query).fetchall()
    encoded = phevec.encode(site, [row[:2] for row in loaded])
    assert len(loaded) == 60
    assert 20 <= encoded["reason"].notna().sum() < 50
    for (_, _, ids, values), vector in zip(loaded, encoded["embedding"], strict=True):
        assert ids == ([980] if vector is None else [1980 + 1000 * place for place in range(len(vector))])
        np.testing.assert_allclose(values, [1] if vector is None else vector, atol=1e-5)


def test_covariates_need_vectors_and_leave_with_the_forgotten(new_served_site, tmp_path):
    file = tmp_path / "results.duckdb"
    site = phevec.load_site(new_served_site(), {"results.jdbc_url": f"jdbc:duckdb:{file}"})
    phevec.cohort(site, 1, ENTRIES)
    phevec.cohort(site, 3, "SELECT 7 AS person_id, DATE'1900-01-01' AS cohort_start_date")
    with pytest.raises(NotReady, match="No entry of cohort 3 has a vector"):
        phevec.push(site, covariates=[1, 3])
    phevec.push(site, [1], covariates=[1])
    phevec.forget(site, [7])
    with duckdb.connect(file) as results:
        for table in ("phevec_cohort", "phevec_covariate"):
            people = {person for (person,) in results.sql(f"SELECT subject_id FROM {table}").fetchall()}
            assert people == set(range(1, 31)) - {7}


def test_forget_fails_while_a_cohort_that_somebody_changed_holds_the_person(new_served_site, tmp_path):
    file = tmp_path / "results.duckdb"
    with duckdb.connect(file) as results:
        results.execute("""CREATE TABLE cohort (
            cohort_definition_id INT, subject_id BIGINT, cohort_start_date DATE, cohort_end_date DATE)""")
    settings = {"results.jdbc_url": f"jdbc:duckdb:{file}", "results.cohort_table": "cohort"}
    site = phevec.load_site(new_served_site(), settings)
    phevec.cohort(site, 1, ENTRIES)
    phevec.push(site, [1])
    with duckdb.connect(file) as results:
        results.execute("INSERT INTO cohort VALUES (1, 99, '2020-01-01', '2020-01-02')")
    with pytest.raises(SetupError, match=r"The warehouse is erased\. .* still in cohort 1 of"):
        phevec.forget(site, [7])
    assert phevec.sql(site, "SELECT * FROM person WHERE person_id = 7", as_pandas=True).empty
    with duckdb.connect(file) as results:
        results.execute("DELETE FROM cohort WHERE subject_id = 7")
    assert not phevec.forget(site, [7]).pushed.not_ours
