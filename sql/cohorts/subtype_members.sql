-- The members of one subtype. They enter at the landmark, since the subtype is not known at onset.
-- :phecode  The disease.
-- :subtype  The subtype's number.
-- :min_probability = 0  The least probability of being in it.
SELECT
  person_id AS subject_id,
  landmark AS cohort_start_date,
  if(flagged, 'from clusters that did not pass as subtypes: ' || verdict, NULL) AS tally
FROM subtype_members(:phecode, :subtype, :min_probability)
