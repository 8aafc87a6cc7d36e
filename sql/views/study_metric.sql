-- One figure of a study, for one outcome, horizon and method. `name` is auroc, concordance, average_precision, brier,
-- calibration_slope, calibration_intercept, incidence, mean_risk, or net_benefit at a threshold near the incidence.
SELECT
    task AS study, split_part(target, '@', 1) AS outcome,
    int(if(target LIKE '%@%', split_part(target, '@', 2), NULL)) AS days,
    method, name, value, lower, upper, n_cases, n_controls, model_id, analysis_id, build_id
FROM current_result
WHERE kind = 'target' AND target LIKE '%@%' AND task <> 'outcomes'
