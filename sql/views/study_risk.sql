-- One person's absolute risk of a study's outcome, from their entry to its target until `at_risk_until`.
SELECT
    task AS study, split_part(target, '@', 1) AS outcome,
    int(if(target LIKE '%@%', split_part(target, '@', 2), NULL)) AS days,
    person_id, index_date, date_add(index_date, int(if(target LIKE '%@%', split_part(target, '@', 2), NULL))) AS at_risk_until,
    risk, model_id
FROM prediction
WHERE target LIKE '%@%' AND task <> 'outcomes'
