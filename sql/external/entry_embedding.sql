-- The vector that is valid on the first day of each interval of a stored cohort.
SELECT
  vector.model_id, vector.build_id, cohort.cohort_definition_id, vector.person_id,
  cohort.cohort_start_date AS index_date, vector.vector_date AS data_through, vector.embedding, vector.norm,
  CAST(NULL AS INT) AS n_events, CAST(NULL AS BIGINT) AS history_hash
FROM external_embedding AS vector
JOIN cohort ON cohort.subject_id = vector.person_id
  AND cohort.cohort_start_date BETWEEN vector.vector_date AND vector.valid_to
