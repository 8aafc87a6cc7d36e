-- One target's AUROC within one group of sex, age, race or site that has enough cases.
SELECT analysis_id, task, method, target, factor, level, name, value, lower, upper, n_cases, n_controls, model_id
FROM current_result
WHERE protocol = 'held-out' AND kind = 'subgroup'
