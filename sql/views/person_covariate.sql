-- What was known of a person before an index date, for matching. A covariate's value is the number of its rows that
-- have that date between `first_day` and `last_day`. In the domain `time` it is the time since `first_day`.
-- Visits count for a year, and a phecode that was first recorded during a hospital stay counts after the discharge.
WITH deferred AS (
  SELECT held.person_id, held.phecode, max(stay.end_date) AS discharge_date
  FROM person_phecode AS held
  JOIN visit AS stay
    ON stay.person_id = held.person_id AND held.first_date >= stay.start_date AND held.first_date < stay.end_date
  WHERE stay.kind IN ('inpatient', 'emergency-inpatient') AND stay.start_date < stay.end_date
  GROUP BY held.person_id, held.phecode
),
trait AS (
  SELECT person_id, 'sex' AS domain, sex AS covariate FROM person
  UNION ALL SELECT person_id, 'race', race FROM person
  UNION ALL SELECT person_id, 'ethnicity', ethnicity FROM person
  UNION ALL SELECT person_id, 'deprivation', deprivation FROM person
)
SELECT person_id, domain, covariate, date('1800-01-01') AS first_day, date('9999-12-31') AS last_day FROM trait
UNION ALL
SELECT person_id, 'time', 'age', birth_date, date('9999-12-31') FROM person
UNION ALL
SELECT person_id, 'time', 'prior observation', start_date, end_date FROM observation_period
UNION ALL
SELECT
  person_id, 'use of care',
  CASE
    WHEN kind IN ('inpatient', 'emergency-inpatient') THEN 'admissions'
    WHEN kind = 'emergency' THEN 'emergency visits'
    ELSE 'outpatient visits'
  END,
  date_add(start_date, 1), date_add(start_date, 365)
FROM visit
UNION ALL
SELECT
  held.person_id, 'phecode', held.phecode, date_add(coalesce(deferred.discharge_date, held.first_date), 1),
  date('9999-12-31')
FROM person_phecode AS held
LEFT JOIN deferred ON deferred.person_id = held.person_id AND deferred.phecode = held.phecode
