-- The disease that a cohort's controls must be free of: `named`, or else that of a `phecode_cases` cohort.
CREATE FUNCTION cohort_disease(cohort_id INT, named STRING DEFAULT NULL)
RETURNS TABLE (phecode STRING, family STRING)
RETURN
WITH definition AS (
  SELECT asked.cohort_id, asked.named, coalesce(asked.named, stored.phecode) AS phecode, stored.origin
  FROM (SELECT cohort_id, named) AS asked
  LEFT JOIN cohort_definition AS stored ON stored.cohort_definition_id = asked.cohort_id
),
entry AS (
  SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
),
-- The first release did not record a phecode_cases cohort's phecode. It is among those that all members had at entry.
unrecorded AS (
  SELECT entry.subject_id, entry.entry_date, count(*) OVER () AS n_members
  FROM definition
  JOIN entry ON entry.cohort_definition_id = definition.cohort_id
  LEFT SEMI JOIN person ON person.person_id = entry.subject_id
  WHERE definition.phecode IS NULL AND lower(definition.origin) LIKE 'template phecode_cases'
),
disease AS (
  SELECT CASE
    WHEN known.phecode IS NOT NULL OR definition.named IS NULL THEN definition.phecode
    ELSE raise_error('phevec: The phecode map has no such phecode. Write without_phecode as the view phecode does.')
  END AS phecode
  FROM definition LEFT JOIN phecode AS known ON known.phecode = definition.phecode
  UNION ALL
  SELECT held.phecode
  FROM unrecorded
  JOIN person_phecode AS held ON held.person_id = unrecorded.subject_id AND held.first_date <= unrecorded.entry_date
  GROUP BY held.phecode
  HAVING count(*) = max(n_members)
)
SELECT known.phecode, known.family FROM disease JOIN phecode AS known ON known.phecode = disease.phecode
