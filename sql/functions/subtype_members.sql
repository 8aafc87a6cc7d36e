-- The cases of a disease that are in one subtype. `landmark` is the first day on which that could be known, and
-- `flagged` says that the clusters did not pass as subtypes.
CREATE FUNCTION subtype_members(of_phecode STRING, of_subtype INT, min_probability DOUBLE DEFAULT 0)
RETURNS TABLE (
  person_id BIGINT, probability DOUBLE, onset_date DATE, landmark DATE, label STRING, flagged BOOLEAN, verdict STRING,
  analysis_id STRING, model_id STRING
)
RETURN
WITH members AS (
  SELECT * FROM subtype_assignment WHERE phecode = of_phecode AND subtype = of_subtype
),
checked AS (
  SELECT coalesce(
    max(analysis_id),
    raise_error('phevec: There is no such subtype. The view subtype_profile lists them; put a phecode in quotes.')
  ) AS analysis_id
  FROM members
)
SELECT /*+ BROADCAST(checked) */
  person_id, probability, onset_date, landmark, label, flagged, verdict, members.analysis_id, model_id
FROM members JOIN checked ON checked.analysis_id = members.analysis_id
WHERE probability >= min_probability
-- This branch has no row. It makes Spark raise the error above even when there is nobody to join.
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM checked WHERE analysis_id IS NULL
