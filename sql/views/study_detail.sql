-- One point of a study's curves or subgroups. `kind` is calibration (`level` numbers the band of risk), decision
-- (`level` is the threshold) or subgroup (`level` is the group of `factor`).
SELECT
    task AS study, split_part(target, '@', 1) AS outcome,
    int(if(target LIKE '%@%', split_part(target, '@', 2), NULL)) AS days,
    method, kind, factor, level, name, value, lower, upper, n_cases, n_controls, model_id, analysis_id
FROM current_result
WHERE kind IN ('calibration', 'decision', 'subgroup') AND target LIKE '%@%' AND task <> 'outcomes'
