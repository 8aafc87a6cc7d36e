-- Mean AUROC over a task's commonest targets, when probes learn from only `n_labelled` people.
SELECT analysis_id, task, method, try_cast(level AS bigint) AS n_labelled, value, lower, upper, n_targets, model_id
FROM current_result
WHERE protocol = 'held-out' AND kind = 'few-label'
