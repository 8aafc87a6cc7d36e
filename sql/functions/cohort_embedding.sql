-- Each interval of a cohort, with the person's vector as it stood on its first day, or nulls if there was none yet.
CREATE FUNCTION cohort_embedding(cohort_id INT)
RETURNS TABLE (
  subject_id BIGINT, cohort_start_date DATE, cohort_end_date DATE,
  model_id STRING, data_through DATE, embedding ARRAY<FLOAT>, norm DOUBLE
)
RETURN
SELECT
  cohort.subject_id, cohort.cohort_start_date, cohort.cohort_end_date,
  vector.model_id, vector.data_through, vector.embedding, vector.norm
FROM cohort
LEFT JOIN person_year_embedding AS vector
  ON vector.person_id = cohort.subject_id AND cohort.cohort_start_date BETWEEN vector.valid_from AND vector.valid_to
WHERE cohort.cohort_definition_id = cohort_id
