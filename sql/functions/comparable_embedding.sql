-- What the searches compare: the latest vectors if `as_of` is null, and otherwise `person_embedding_as_of`.
CREATE FUNCTION comparable_embedding(as_of DATE)
RETURNS TABLE (
  model_id STRING, person_id BIGINT, data_through DATE, embedding ARRAY<FLOAT>, norm DOUBLE, is_candidate BOOLEAN
)
RETURN
SELECT model_id, person_id, data_through, embedding, norm, true FROM person_embedding WHERE as_of IS NULL
UNION ALL
SELECT model_id, person_id, data_through, embedding, norm, observed FROM person_embedding_as_of(as_of)
-- A null day matches no row anyway. Saying so spares the joins with every person and visit.
WHERE as_of IS NOT NULL
