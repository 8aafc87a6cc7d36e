-- The rows of `person_year_embedding`, each valid only once any hospital stay that it saw a part of is over.
-- A stay's diagnoses may be dated at admission, and are not known while it goes on.
WITH deferred AS (
  SELECT vector.person_id, vector.valid_from, max(stay.end_date) AS discharge_date
  FROM person_year_embedding AS vector
  JOIN visit AS stay
    ON stay.person_id = vector.person_id AND stay.start_date <= vector.data_through AND vector.valid_from < stay.end_date
  WHERE stay.kind IN ('inpatient', 'emergency-inpatient') AND year(stay.start_date) < year(stay.end_date)
  GROUP BY vector.person_id, vector.valid_from
)
SELECT
  vector.model_id, vector.person_id, vector.data_through,
  coalesce(deferred.discharge_date, vector.valid_from) AS valid_from, vector.valid_to, vector.embedding, vector.norm
FROM person_year_embedding AS vector
LEFT JOIN deferred ON deferred.person_id = vector.person_id AND deferred.valid_from = vector.valid_from
