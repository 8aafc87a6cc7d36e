-- Matched controls for a cohort of cases, each entering on the index date of their case.
-- :cohort  The cases.
-- :ratio = 1  Controls for each case.
-- :birth_years = 5  Width of the bands of birth years that a case and a control share.
-- :pool_size = 2000  About how many people each case is compared with.
-- :later_cases = true  Whether somebody who becomes a case after the index date may be a control.
-- :without_phecode = NULL  A phecode that no control has by the index date; by default that of a phecode_cases cohort.
-- :by_vector = false  Whether to take the nearest yearly vectors, and not the best balance. The next two imply it.
-- :max_gap_days = NULL  The most days between a vector's last event and the index date; by default 730.
-- :min_similarity = NULL  The least cosine between a case and a control.
SELECT control_id AS subject_id, index_date AS cohort_start_date, CASE
  WHEN unmatched IS NOT NULL THEN 'cases unmatched: ' || unmatched
  WHEN rank = 1 THEN 'cases matched 1:' || n_controls
END AS tally
FROM matched_controls(
  :cohort, :ratio, :max_gap_days, :min_similarity, :birth_years, :pool_size, :later_cases, :without_phecode, :by_vector
)
