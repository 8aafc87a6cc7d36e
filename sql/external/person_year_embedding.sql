-- Every vector, valid from its own date. A year may have several.
SELECT
  model_id, build_id, person_id, year(vector_date) AS year, vector_date AS data_through, vector_date AS valid_from,
  valid_to, embedding, norm, CAST(NULL AS INT) AS n_events
FROM external_embedding
