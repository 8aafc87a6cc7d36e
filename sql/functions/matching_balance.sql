-- How cases and controls differ before and after `matched_controls` with the same arguments: one row for each
-- demographic, each measure of the use of care, and each phecode that `min_share` of either side had before matching.
-- Before matching, the controls are everybody who could be one on an index date that is drawn from the cases'.
-- Both standardised differences use the spread before matching. `fewest` is the smallest number of people, other than
-- none, who have or lack the covariate in one of the four groups.
CREATE FUNCTION matching_balance(
  cohort_id INT,
  ratio INT DEFAULT 1,
  max_gap_days INT DEFAULT NULL,
  min_similarity DOUBLE DEFAULT NULL,
  birth_years INT DEFAULT 5,
  pool_size INT DEFAULT 2000,
  later_cases BOOLEAN DEFAULT true,
  without_phecode STRING DEFAULT NULL,
  by_vector BOOLEAN DEFAULT false,
  min_share DOUBLE DEFAULT 0.01
)
RETURNS TABLE (
  domain STRING, covariate STRING, name STRING, is_share BOOLEAN,
  cases_before DOUBLE, controls_before DOUBLE, smd_before DOUBLE,
  cases_after DOUBLE, controls_after DOUBLE, smd_after DOUBLE, spread DOUBLE,
  n_cases_before BIGINT, n_controls_before BIGINT, n_cases_after BIGINT, n_controls_after BIGINT, fewest BIGINT
)
RETURN
WITH sides AS (
  SELECT 'cases before' AS side UNION ALL SELECT 'cases after' UNION ALL SELECT 'controls after'
),
-- Each set's controls together weigh as much as its case. Sums of whole numbers do not depend on their order.
in_sets AS (
  SELECT
    side, if(side = 'controls after', control_id, case_id) AS person_id, index_date,
    bigint(720720 / if(side = 'controls after', n_controls, 1)) AS weight
  FROM matched_controls(
    cohort_id, ratio, max_gap_days, min_similarity, birth_years, pool_size, later_cases, without_phecode, by_vector
  )
  CROSS JOIN sides
  WHERE CASE side
    WHEN 'cases before' THEN coalesce(rank, 1) = 1 AND coalesce(unmatched, '') <> 'not observed at the index date'
    WHEN 'cases after' THEN rank = 1
    ELSE control_id IS NOT NULL
  END
),
entry AS (
  SELECT
    entry_date, count(*) OVER () AS n_entries, row_number() OVER (ORDER BY entry_date) - 1 AS place
  FROM (SELECT cohort_id) AS asked
  JOIN (
    SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
  ) AS member ON member.cohort_definition_id = asked.cohort_id
),
dated AS (
  SELECT pool.*, pmod(pool.draw, entries.n_entries) AS place
  FROM matching_pool(cohort_id, ratio, birth_years, pool_size, later_cases, without_phecode) AS pool
  CROSS JOIN (SELECT max(n_entries) AS n_entries FROM entry) AS entries
),
compared AS (
  SELECT * FROM in_sets
  UNION ALL
  SELECT 'controls before', dated.person_id, entry.entry_date, bigint(1)
  FROM dated
  JOIN entry ON entry.place = dated.place
  JOIN observation_period AS period ON period.person_id = dated.person_id
  WHERE entry.entry_date BETWEEN period.start_date AND least(period.end_date, dated.death_date)
    AND entry.entry_date <= dated.control_until
),
disease AS (
  SELECT * FROM cohort_disease(cohort_id, without_phecode)
),
left_out AS (
  SELECT known.phecode
  FROM phecode AS known LEFT SEMI JOIN disease USING (family)
),
-- A phecode counts a second time, towards the number of phecodes.
held AS (
  SELECT
    compared.side, compared.person_id, compared.weight,
    if(again, 'use of care', fact.domain) AS domain, if(again, 'phecodes', fact.covariate) AS covariate,
    if(fact.domain = 'time', datediff(compared.index_date, fact.first_day), 1) AS amount
  FROM person_covariate AS fact
  JOIN compared ON compared.person_id = fact.person_id AND compared.index_date BETWEEN fact.first_day AND fact.last_day
  LEFT JOIN left_out ON left_out.phecode = fact.covariate
  CROSS JOIN (SELECT false AS again UNION ALL SELECT true) AS passes
  WHERE if(fact.domain = 'phecode', left_out.phecode IS NULL, NOT again)
),
-- Only in the use of care can a person have several rows, so the rest are summed over people at once.
tallied AS (
  SELECT
    side, domain, covariate, weight, sum(amount) AS amount,
    if(domain = 'use of care', 1, count(*)) AS holders,
    if(domain = 'use of care', sum(amount) * sum(amount), sum(amount * amount)) AS squares
  FROM held
  GROUP BY side, domain, covariate, weight, if(domain = 'use of care', person_id, NULL)
),
summed AS (
  SELECT
    side, domain, covariate, sum(holders) AS holders, sum(weight * holders) AS weight,
    sum(weight * amount) AS weighted, sum(squares) AS squares
  FROM tallied
  GROUP BY side, domain, covariate
),
-- Everybody has one row of the domain sex.
averaged AS (
  SELECT
    *, sum(if(domain = 'sex', holders, 0)) OVER (PARTITION BY side) AS n,
    weighted / sum(if(domain = 'sex', weight, 0)) OVER (PARTITION BY side) AS mean
  FROM summed
),
side_by_side AS (
  SELECT
    domain, covariate, if(domain = 'time', 365.25e0, 1e0) AS unit,
    max(if(side = 'cases before', mean, 0e0)) AS cases_before,
    max(if(side = 'controls before', mean, 0e0)) AS controls_before,
    max(if(side = 'cases after', mean, 0e0)) AS cases_after,
    max(if(side = 'controls after', mean, 0e0)) AS controls_after,
    sqrt((
      max(if(side = 'cases before', squares / n - mean * mean, 0e0))
      + max(if(side = 'controls before', squares / n - mean * mean, 0e0))
    ) / 2) AS spread,
    max(max(if(side = 'cases before', n, 0))) OVER () AS n_cases_before,
    max(max(if(side = 'controls before', n, 0))) OVER () AS n_controls_before,
    max(max(if(side = 'cases after', n, 0))) OVER () AS n_cases_after,
    max(max(if(side = 'controls after', n, 0))) OVER () AS n_controls_after,
    min(if(holders < n, least(holders, n - holders), n)) AS fewest
  FROM averaged
  GROUP BY domain, covariate
)
SELECT
  domain, covariate, coalesce(known.name, covariate), domain NOT IN ('time', 'use of care'),
  cases_before / unit, controls_before / unit, try_divide(cases_before - controls_before, spread),
  if(n_cases_after > 0, cases_after / unit, NULL), if(n_cases_after > 0, controls_after / unit, NULL),
  if(n_cases_after > 0, try_divide(cases_after - controls_after, spread), NULL), spread / unit,
  n_cases_before, n_controls_before, n_cases_after, n_controls_after, fewest
FROM side_by_side
CROSS JOIN (SELECT min_share) AS asked
LEFT JOIN phecode AS known ON side_by_side.domain = 'phecode' AND known.phecode = side_by_side.covariate
WHERE (spread > 0 OR cases_before <> controls_before)
  AND (domain <> 'phecode' OR cases_before >= asked.min_share OR controls_before >= asked.min_share)
