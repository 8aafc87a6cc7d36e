# A covariate builder for FeatureExtraction and PatientLevelPrediction. It reads what `phevec push --covariates` wrote,
# over the study's own connection. docs/ohdsi.md has an example.

# `cohortId` is the cohort's id in phevec. `runId` is the `run_id` in phevec_analysis_ref. It is saved with a fitted model,
# so that the model is never applied to other vectors. A name would not do: every site has its own "timeline/1".
createPhevecCovariateSettings <- function(resultsDatabaseSchema, cohortId, runId) {
  settings <- list(
    resultsDatabaseSchema = resultsDatabaseSchema, cohortId = cohortId, runId = runId,
    temporal = FALSE, temporalSequence = FALSE
  )
  structure(settings, fun = "getDbPhevecCovariateData", class = "covariateSettings")
}

getDbPhevecCovariateData <- function(connection, covariateSettings, cohortTable = "#cohort_person", cohortIds = -1,
                                     rowIdField = "subject_id", tempEmulationSchema = NULL, aggregated = FALSE,
                                     targetCovariateTable = NULL, ...) {
  if (aggregated || !is.null(targetCovariateTable)) {
    stop("phevec's covariates cannot be aggregated or exported to a table.")
  }
  translated <- function(sql) {
    sql <- SqlRender::render(
      sql,
      results = covariateSettings$resultsDatabaseSchema, pushed_id = as.integer(covariateSettings$cohortId),
      population = cohortTable, row_id_field = rowIdField, wanted_ids = as.integer(cohortIds),
      warnOnMissingParameters = FALSE
    )
    SqlRender::translate(sql, DatabaseConnector::dbms(connection), tempEmulationSchema = tempEmulationSchema)
  }
  query <- function(sql) DatabaseConnector::querySql(connection, translated(sql), snakeCaseToCamelCase = TRUE)

  analysisRef <- query("
    SELECT analysis_id, analysis_name, domain_id, start_day, end_day, is_binary, missing_means_zero, model_id, run_id
    FROM @results.phevec_analysis_ref WHERE cohort_definition_id = @pushed_id")
  if (nrow(analysisRef) == 0) {
    stop("That cohort has no covariates here. Run: phevec push --covariates ", covariateSettings$cohortId)
  }
  if (analysisRef$runId != covariateSettings$runId) {
    stop(
      "The covariates here are of ", analysisRef$modelId, " from run ", analysisRef$runId,
      ", not from run ", covariateSettings$runId, "."
    )
  }

  # The study numbers its own rows, so an entry is found by its subject and its first day.
  entries <- paste("
    FROM @population target LEFT JOIN @results.phevec_covariate pushed
      ON pushed.cohort_definition_id = @pushed_id AND pushed.subject_id = target.subject_id
      AND pushed.cohort_start_date = target.cohort_start_date
    WHERE", if (all(cohortIds == -1)) "1 = 1" else "target.cohort_definition_id IN (@wanted_ids)")
  lacking <- query(paste("SELECT COUNT(*) AS lacking", entries, "AND pushed.subject_id IS NULL"))$lacking
  if (lacking > 0) {
    stop(lacking, " entries of the target cohort were not pushed. Store that cohort in phevec, and push it again.")
  }

  result <- Andromeda::andromeda(
    covariateRef = cbind(
      query("
        SELECT covariate_id, covariate_name, analysis_id, concept_id
        FROM @results.phevec_covariate_ref WHERE cohort_definition_id = @pushed_id"),
      valueAsConceptId = NA_real_, collisions = NA_real_
    ),
    analysisRef = analysisRef[!names(analysisRef) %in% c("modelId", "runId")]
  )
  DatabaseConnector::querySqlToAndromeda(
    connection,
    translated(paste("SELECT target.@row_id_field AS row_id, covariate_id, covariate_value", entries)),
    andromeda = result, andromedaTableName = "covariates", snakeCaseToCamelCase = TRUE
  )
  attr(result, "metaData") <- list(phevecModelId = analysisRef$modelId, phevecRunId = analysisRef$runId)
  class(result) <- "CovariateData"
  attr(class(result), "package") <- "FeatureExtraction"
  result
}
