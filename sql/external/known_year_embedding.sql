-- The same. Nothing says which hospital stays a vector saw, so none waits for a discharge.
SELECT model_id, person_id, vector_date AS data_through, vector_date AS valid_from, valid_to, embedding, norm
FROM external_embedding
