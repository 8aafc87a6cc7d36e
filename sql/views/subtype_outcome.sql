-- One subtype's risk of an outcome within `years` of the landmark, with death competing, and its 95% interval.
-- `n_before` had it already and are left out. Without `is_forecast` it is death in the same stay, a description.
SELECT analysis_id, model_id, phecode, inline(outcome) FROM subtype_result
