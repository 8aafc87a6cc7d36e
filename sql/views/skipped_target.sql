-- A target that the latest analysis of a task under the default protocol did not score, and why.
WITH latest AS (
    SELECT task, max(analysis_id) AS analysis_id FROM evaluation_result WHERE protocol = 'held-out' GROUP BY task
)

SELECT analysis_id, task, target, reason
FROM attrition
JOIN latest USING (analysis_id, task)
WHERE skipped
