-- The cases of a phecode, each from the day on which they qualify until that observation period ends.
-- :phecode  The phecode, such as 250.2.
-- :min_dates = 2  Distinct days with a code for it. A case enters on the last of them.
WITH coded AS (
  SELECT DISTINCT person_id, event_date
  FROM code_event JOIN phecode_map USING (vocabulary_id, code)
  WHERE phecode = :phecode
),
qualified AS (
  SELECT *, row_number() OVER (PARTITION BY person_id ORDER BY event_date) AS n_dates FROM coded
),
judged AS (
  SELECT qualified.person_id, event_date, least(period.end_date, person.death_date) AS end_date, CASE
    WHEN wrong_sex.phecode IS NOT NULL THEN 'left out: wrong sex'
    WHEN period.person_id IS NULL OR person.death_date < event_date THEN 'left out: not observed on that day'
  END AS tally
  FROM qualified
  JOIN person ON person.person_id = qualified.person_id
  LEFT JOIN wrong_sex ON wrong_sex.phecode = :phecode AND wrong_sex.sex = person.sex
  LEFT JOIN observation_period AS period
    ON period.person_id = qualified.person_id AND event_date BETWEEN period.start_date AND period.end_date
  WHERE n_dates = int(:min_dates)
)
SELECT
  if(tally IS NULL, person_id, NULL) AS subject_id, event_date AS cohort_start_date, end_date AS cohort_end_date, tally
FROM judged
