-- The cases of a disease that are in one stratum of one axis: a cut through a continuum, not a subtype. `landmark` is
-- the first day on which that could be known.
CREATE FUNCTION stratum_members(of_phecode STRING, of_axis INT, of_stratum INT)
RETURNS TABLE (
  person_id BIGINT, score DOUBLE, onset_date DATE, landmark DATE, label STRING, is_stable BOOLEAN, analysis_id STRING,
  model_id STRING
)
RETURN
WITH members AS (
  SELECT * FROM stratum_assignment WHERE phecode = of_phecode AND axis = of_axis AND stratum = of_stratum
),
checked AS (
  SELECT coalesce(
    max(analysis_id),
    raise_error('phevec: There is no such stratum. The view stratum_profile lists them; put a phecode in quotes.')
  ) AS analysis_id
  FROM members
)
SELECT /*+ BROADCAST(checked) */
  person_id, score, onset_date, landmark, label, is_stable, members.analysis_id, model_id
FROM members JOIN checked ON checked.analysis_id = members.analysis_id
-- This branch has no row. It makes Spark raise the error above even when there is nobody to join.
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM checked WHERE analysis_id IS NULL
