-- Up to `ratio` controls for each member of a cohort at the member's first entry, each used once, and chosen to
-- balance what was known before that day. With `by_vector`, `max_gap_days` or `min_similarity`, they are the nearest by
-- cosine instead. No control has a code of the cohort's phecode, or of `without_phecode`, by that date.
-- A case with no control has one row, with the reason in `unmatched`.
CREATE FUNCTION matched_controls(
  cohort_id INT,
  ratio INT DEFAULT 1,
  max_gap_days INT DEFAULT NULL,
  min_similarity DOUBLE DEFAULT NULL,
  birth_years INT DEFAULT 5,
  pool_size INT DEFAULT 2000,
  later_cases BOOLEAN DEFAULT true,
  without_phecode STRING DEFAULT NULL,
  by_vector BOOLEAN DEFAULT false
)
RETURNS TABLE (
  case_id BIGINT, index_date DATE, n_controls INT, rank INT, control_id BIGINT, similarity DOUBLE, unmatched STRING,
  model_id STRING
)
RETURN
SELECT
  matched.case_id, matched.index_date, matched.n_controls, matched.rank, matched.control_id,
  dot_product(one.embedding, other.embedding) / (one.norm * other.norm), matched.unmatched, other.model_id
FROM matched_on_covariates(
  if(by_vector OR max_gap_days IS NOT NULL OR min_similarity IS NOT NULL, NULL, cohort_id),
  ratio, birth_years, pool_size, later_cases, without_phecode
) AS matched
LEFT JOIN (
  SELECT * FROM person_year_embedding LEFT SEMI JOIN cohort
    ON subject_id = person_id AND cohort_start_date BETWEEN valid_from AND valid_to
) AS one
  ON one.person_id = matched.case_id AND matched.index_date BETWEEN one.valid_from AND one.valid_to
LEFT JOIN person_year_embedding AS other
  ON other.person_id = matched.control_id AND other.model_id = one.model_id
  AND matched.index_date BETWEEN other.valid_from AND other.valid_to
UNION ALL
SELECT * FROM matched_on_vectors(
  if(by_vector OR max_gap_days IS NOT NULL OR min_similarity IS NOT NULL, cohort_id, NULL),
  ratio, coalesce(max_gap_days, 730), min_similarity, birth_years, pool_size, later_cases, without_phecode
)
