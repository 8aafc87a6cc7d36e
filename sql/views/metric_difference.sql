-- A method's figure less that of `against`, on the same people, with a verdict that allows for testing every target.
-- Where `target` is null, the difference of the means.
SELECT analysis_id, task, method, against, target, name, value, lower, upper, p_value, q_value, verdict, model_id
FROM current_result
WHERE protocol = 'held-out' AND kind = 'difference'
