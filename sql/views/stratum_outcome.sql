-- As `subtype_outcome`, for one stratum of one axis.
SELECT analysis_id, model_id, phecode, inline(stratum_outcome) FROM subtype_result
