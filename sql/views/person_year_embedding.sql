-- The rows of `all_person_year_embedding` that belong to the served model.
SELECT * FROM all_person_year_embedding LEFT SEMI JOIN served_model USING (model_id)
