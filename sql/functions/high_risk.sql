-- The `top` people by predicted risk of a phecode or outcome, from one model, task and index date. By default these
-- are the served model, a task that looks ahead, and its latest index date. A study's target is OUTCOME@DAYS, and
-- each of its people has an index date of their own.
CREATE FUNCTION high_risk(
  of_target STRING,
  top INT DEFAULT 100,
  min_risk DOUBLE DEFAULT 0,
  of_task STRING DEFAULT NULL,
  of_model STRING DEFAULT NULL,
  of_index_date DATE DEFAULT NULL
)
RETURNS TABLE (rank INT, person_id BIGINT, risk DOUBLE, index_date DATE, task STRING, model_id STRING)
RETURN
WITH offered AS (
  SELECT prediction.*
  FROM prediction
  LEFT JOIN served_model AS served ON served.model_id = prediction.model_id
  WHERE target = of_target
    AND (task = of_task OR of_task IS NULL AND task NOT IN ('phenotyping', 'phenotyping-hidden'))
    AND (prediction.model_id = of_model OR of_model IS NULL AND served.model_id IS NOT NULL)
    AND (index_date = of_index_date OR of_index_date IS NULL)
),
latest AS (
  SELECT coalesce(
    max(struct(index_date, task)),
    raise_error('phevec: The view prediction has no risk of that target from that model, task and index date.')
  ) AS analysis
  FROM offered
)
SELECT * FROM (
  SELECT /*+ BROADCAST(latest) */
    row_number() OVER (ORDER BY risk DESC, person_id) AS rank, person_id, risk, index_date, task, model_id
  FROM offered JOIN latest ON task = analysis.task AND (index_date = analysis.index_date OR target LIKE '%@%')
)
WHERE rank <= top AND risk >= min_risk
-- This branch has no row. It makes Spark raise the error above even when there is nobody to join.
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL FROM latest WHERE analysis IS NULL
