-- The `top` codes whose vectors are nearest to one code's, by cosine, in any vocabulary. Letter case and the dot do
-- not matter.
CREATE FUNCTION similar_codes(of_vocabulary STRING, of_code STRING, top INT DEFAULT 20)
RETURNS TABLE (rank INT, vocabulary_id STRING, code STRING, similarity DOUBLE, model_id STRING, name STRING)
RETURN
WITH spelled AS (
  SELECT struct(model_id, vocabulary_id, code, embedding, norm) AS vector
  FROM code_embedding
  WHERE upper(vocabulary_id) = upper(trim(of_vocabulary))
    AND upper(trim(of_code)) IN (upper(code), replace(upper(code), '.', ''))
),
asked AS (
  SELECT CASE count(*)
    WHEN 1 THEN first(vector)
    WHEN 0 THEN raise_error('phevec: The served model has no vector for that code. See the view code_embedding.')
    ELSE raise_error('phevec: Several codes are spelled so without a dot. Write the dot.')
  END AS vector
  FROM spelled
),
names AS (
  SELECT vocabulary_id, code, name FROM code_name
  UNION ALL SELECT 'PHECODE', phecode, name FROM phecode
),
scored AS (
  SELECT /*+ BROADCAST(asked) */
    other.vocabulary_id,
    other.code,
    dot_product(asked.vector.embedding, other.embedding) / (asked.vector.norm * other.norm) AS similarity,
    other.model_id,
    names.name
  FROM code_embedding AS other
  JOIN asked ON other.model_id = asked.vector.model_id
  LEFT JOIN names ON names.vocabulary_id = other.vocabulary_id AND names.code = other.code
  WHERE other.vocabulary_id <> asked.vector.vocabulary_id OR other.code <> asked.vector.code
)
SELECT * FROM (SELECT row_number() OVER (ORDER BY similarity DESC, vocabulary_id, code) AS rank, * FROM scored)
WHERE rank <= top
-- This branch has no row. It makes Spark raise the error above even when there is nobody to join.
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL FROM asked WHERE vector IS NULL
