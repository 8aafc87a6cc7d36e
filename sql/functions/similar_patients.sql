-- The `top` people whose vectors are nearest to one person's, by cosine.
-- With `as_of`, the vectors are those of that day, and only people observed on it are found.
CREATE FUNCTION similar_patients(patient_id BIGINT, top INT DEFAULT 20, as_of DATE DEFAULT NULL)
RETURNS TABLE (rank INT, person_id BIGINT, similarity DOUBLE, data_through DATE, model_id STRING)
RETURN
WITH patient AS (
  SELECT coalesce(
    first(struct(model_id, embedding, norm)),
    raise_error('phevec: That person has no vector (on that day, if you gave one). See the view person_embedding.')
  ) AS vector
  FROM comparable_embedding(as_of)
  WHERE person_id = patient_id
),
scored AS (
  SELECT /*+ BROADCAST(patient) */
    other.person_id,
    dot_product(patient.vector.embedding, other.embedding) / (patient.vector.norm * other.norm) AS similarity,
    other.data_through,
    other.model_id
  FROM comparable_embedding(as_of) AS other
  JOIN patient ON other.model_id = patient.vector.model_id
  WHERE other.is_candidate AND other.person_id <> patient_id
)
SELECT * FROM (SELECT row_number() OVER (ORDER BY similarity DESC, person_id) AS rank, * FROM scored)
WHERE rank <= top
-- This branch has no row. It makes Spark raise the error above even when there is nobody to join.
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL FROM patient WHERE vector IS NULL
