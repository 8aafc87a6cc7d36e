-- The rows of `all_person_year_feature` that belong to the served model.
SELECT * FROM all_person_year_feature LEFT SEMI JOIN served_model USING (model_id)
