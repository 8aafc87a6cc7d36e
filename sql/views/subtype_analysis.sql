-- One analysed disease, with its verdict and its counts of cases: `subtype_result` without the lists.
SELECT
  analysis_id, model_id, build_id, phecode, name, analysed_at, fitted_by, verdict, flagged, reason,
  n_subtypes, n_cases, n_assigned, n_described, survival_note, trajectory_note, settings
FROM subtype_result
