-- The rows of `all_entry_embedding` that belong to the served model.
SELECT * FROM all_entry_embedding LEFT SEMI JOIN served_model USING (model_id)
