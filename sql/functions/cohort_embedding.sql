-- Each interval of a cohort, with the person's vector by the end of its first day, or nulls if nothing was known yet.
-- While a cohort has no vectors at entry, it gets the yearly ones, which saw nothing of that day's year.
CREATE FUNCTION cohort_embedding(cohort_id INT)
RETURNS TABLE (
  subject_id BIGINT, cohort_start_date DATE, cohort_end_date DATE,
  model_id STRING, data_through DATE, embedding ARRAY<FLOAT>, norm DOUBLE
)
RETURN
WITH entry AS (
  SELECT cohort.*, encoded.cohort_definition_id IS NOT NULL AS is_encoded
  FROM cohort
  LEFT JOIN (SELECT DISTINCT cohort_definition_id FROM entry_embedding) AS encoded
    ON encoded.cohort_definition_id = cohort.cohort_definition_id
  WHERE cohort.cohort_definition_id = cohort_id
)
SELECT
  entry.subject_id, entry.cohort_start_date, entry.cohort_end_date,
  vector.model_id, vector.data_through, vector.embedding, vector.norm
FROM entry
LEFT JOIN entry_embedding AS vector
  ON vector.cohort_definition_id = entry.cohort_definition_id AND vector.person_id = entry.subject_id
  AND vector.index_date = entry.cohort_start_date
WHERE entry.is_encoded
UNION ALL
SELECT
  entry.subject_id, entry.cohort_start_date, entry.cohort_end_date,
  vector.model_id, vector.data_through, vector.embedding, vector.norm
FROM entry
LEFT JOIN known_year_embedding AS vector
  ON vector.person_id = entry.subject_id AND entry.cohort_start_date BETWEEN vector.valid_from AND vector.valid_to
WHERE NOT entry.is_encoded
