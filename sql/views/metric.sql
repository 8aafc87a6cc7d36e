-- One figure for one task, method and target, under the default protocol. `name` is auroc, average_precision,
-- prevalence, brier, calibration_slope or calibration_intercept, and for the task similarity also neighbour_share.
-- A version that is not its method's champion has its model_id as `method`.
SELECT
    analysis_id, task, method, target, name, value, lower, upper, n_cases, n_controls,
    model_id, tokens, index_date, build_id
FROM current_result
WHERE protocol = 'held-out' AND kind = 'target'
