-- As `subtype_outcome_test`, for the strata of one axis. `p_bonferroni` and `adds` allow for the number of axes.
SELECT analysis_id, model_id, phecode, inline(stratum_outcome_test) FROM subtype_result
