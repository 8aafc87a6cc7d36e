-- Everybody's pool for matching: a random `slice` of the people with their sex and band of birth years.
-- A member of the cohort has an `entry_date`. `control_until` is the last day on which a person can be a control.
CREATE FUNCTION matching_pool(
  cohort_id INT, ratio INT, birth_years INT, pool_size INT, later_cases BOOLEAN, without_phecode STRING
)
RETURNS TABLE (
  person_id BIGINT, pool STRING, slice BIGINT, draw BIGINT, entry_date DATE, control_until DATE, birth_date DATE,
  death_date DATE, ratio INT
)
RETURN
WITH asked AS (
  SELECT cohort_id, ratio, birth_years, pool_size, later_cases
  WHERE CASE
    WHEN ratio BETWEEN 1 AND 100 AND pool_size BETWEEN 2 AND 5000 AND birth_years >= 1 THEN cohort_id IS NOT NULL
    ELSE raise_error('phevec: ratio must be 1 to 100, pool_size 2 to 5000, and birth_years positive.')
  END
),
entry AS (
  SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
),
disease AS (
  SELECT * FROM cohort_disease(cohort_id, without_phecode)
),
-- A case may enter only with its second code, so not being in the cohort does not show that somebody is free of it.
diagnosed AS (
  SELECT person_id, min(first_date) AS first_date
  FROM person_phecode LEFT SEMI JOIN disease USING (phecode)
  GROUP BY ALL
),
stratified AS (
  SELECT
    asked.ratio, asked.pool_size, person.person_id, person.birth_date, person.death_date, person.sex, entry.entry_date,
    floor(person.year_of_birth / asked.birth_years) AS band,
    xxhash64(person.person_id) AS draw,
    CASE WHEN asked.later_cases OR entry.entry_date IS NULL
      THEN date_add(least(entry.entry_date, diagnosed.first_date, date('9999-12-31')), -1)
    END AS control_until
  FROM asked
  CROSS JOIN person
  LEFT JOIN diagnosed ON diagnosed.person_id = person.person_id
  LEFT JOIN entry ON entry.cohort_definition_id = asked.cohort_id AND entry.subject_id = person.person_id
),
-- Matching stays inside a pool. That bounds the work per case, and pools cannot compete.
sliced AS (
  SELECT *, pmod(draw, ceil(count(*) OVER (PARTITION BY sex, band) / pool_size)) AS slice FROM stratified
)
SELECT person_id, concat_ws('/', sex, band, slice), slice, draw, entry_date, control_until, birth_date, death_date, ratio
FROM sliced
