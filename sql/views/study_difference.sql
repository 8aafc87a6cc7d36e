-- A method's auroc, concordance, brier or net_benefit in a study, less that of `against` on the same people.
SELECT
    task AS study, split_part(target, '@', 1) AS outcome,
    int(if(target LIKE '%@%', split_part(target, '@', 2), NULL)) AS days,
    method, against, name, value, lower, upper, p_value, q_value, verdict, model_id, analysis_id
FROM current_result
WHERE kind = 'difference' AND target LIKE '%@%' AND task <> 'outcomes'
