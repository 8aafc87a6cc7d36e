-- The cases in one stratum of a disease without subtypes. They enter at the landmark, since it is not known at onset.
-- :phecode  The disease.
-- :stratum  The stratum's number, from the low end of the axis.
-- :axis = 1  The axis's number.
SELECT
  person_id AS subject_id,
  landmark AS cohort_start_date,
  'from a cut through a continuum, not a subtype' || if(is_stable, '', ', on an unstable axis') AS tally
FROM stratum_members(:phecode, :axis, :stratum)
