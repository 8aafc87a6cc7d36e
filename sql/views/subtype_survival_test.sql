-- One test of survival: `log-rank` and `cox` over all subtypes, `log-rank-pair` and `cox-pair` for `subtype` against
-- `versus`. Cox is adjusted as enrichment is; a small `p_proportional` speaks against a constant hazard ratio.
SELECT analysis_id, model_id, phecode, inline(survival_test) FROM subtype_result
