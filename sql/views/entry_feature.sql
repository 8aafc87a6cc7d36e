-- The rows of `all_entry_feature` that belong to the served model.
SELECT * FROM all_entry_feature LEFT SEMI JOIN served_model USING (model_id)
