-- One main axis of a disease without subtypes: what is commoner at each end, its share of the vectors' variance, and
-- the stability of its strata. `caution` says when it is unstable, or mostly follows how the data was recorded.
SELECT analysis_id, model_id, phecode, inline(stratum_axis) FROM subtype_result
