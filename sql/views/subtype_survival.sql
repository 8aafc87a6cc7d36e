-- One step of a subtype's Kaplan-Meier curve, in years from the landmark, with its 95% interval.
SELECT analysis_id, model_id, phecode, inline(survival) FROM subtype_result
