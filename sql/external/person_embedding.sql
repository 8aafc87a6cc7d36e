-- Each person's latest vector.
SELECT
  model_id, build_id, person_id, vector_date AS data_through, embedding, norm,
  CAST(NULL AS INT) AS n_events, CAST(NULL AS INT) AS n_unknown, CAST(NULL AS BIGINT) AS history_hash
FROM external_embedding
LEFT SEMI JOIN (SELECT person_id, max(vector_date) AS vector_date FROM external_embedding GROUP BY person_id)
  USING (person_id, vector_date)
