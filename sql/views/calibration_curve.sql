-- Mean predicted risk and observed share in one band of risk, pooled over a task's targets.
SELECT
    analysis_id, task, method, level AS band,
    max(value) FILTER (WHERE name = 'predicted') AS predicted,
    max(value) FILTER (WHERE name = 'observed') AS observed,
    n_cases, n_controls, model_id
FROM current_result
WHERE protocol = 'held-out' AND kind = 'calibration'
GROUP BY ALL
