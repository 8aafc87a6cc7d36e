-- As `subtype_association`, for the strata of one axis.
SELECT analysis_id, model_id, phecode, inline(stratum_association) FROM subtype_result
