-- The rows of `all_code_embedding` that belong to the served model.
SELECT * FROM all_code_embedding LEFT SEMI JOIN served_model USING (model_id)
