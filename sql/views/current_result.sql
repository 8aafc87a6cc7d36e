-- The rows of `evaluation_result` that can be compared: for each task and protocol, those on the same people as its
-- latest analysis, and of those each model's newest. `method` is the method's name for a baseline or a champion, and
-- the model_id for any other version.
WITH named AS (
    SELECT
        result.* EXCEPT (method),
        CASE
            WHEN result.is_baseline THEN result.method
            WHEN result.method IN ('boosting', 'counts', 'demographics', 'tf-idf') THEN result.model_id
            WHEN model.alias = 'champion' THEN result.method
            ELSE result.model_id
        END AS method,
        max_by(result.study_id, result.analysis_id) OVER (PARTITION BY result.task, result.protocol) AS latest_study
    FROM evaluation_result AS result
    LEFT JOIN model ON model.model_id = result.model_id
),

comparable AS (
    SELECT *, max(analysis_id) OVER (PARTITION BY task, protocol, method) AS latest_analysis
    FROM named
    WHERE study_id = latest_study
)

SELECT * EXCEPT (latest_study, latest_analysis) FROM comparable WHERE analysis_id = latest_analysis
