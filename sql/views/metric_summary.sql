-- The mean or median of a metric over targets. Where `factor` is not null, the mean AUROC in one phecode category, or
-- in one group of sex, age, race or site.
SELECT analysis_id, task, method, factor, level, name, value, lower, upper, n_targets, model_id
FROM current_result
WHERE protocol = 'held-out' AND kind = 'summary'
