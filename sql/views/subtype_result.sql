-- One row of `all_subtype_result` for each disease: the served model's if it has one, and otherwise the last fitted.
SELECT *
FROM all_subtype_result
LEFT SEMI JOIN (
  SELECT max_by(analysis_id, struct(served.model_id IS NOT NULL, fitted_by)) AS analysis_id
  FROM all_subtype_result
  LEFT JOIN served_model AS served USING (model_id)
  GROUP BY phecode
) USING (analysis_id)
