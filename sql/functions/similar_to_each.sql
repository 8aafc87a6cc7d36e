-- `similar_patients` for each member of a cohort, from one pass over the vectors.
-- A member with no vector has one row, whose `rank` is null.
CREATE FUNCTION similar_to_each(cohort_id INT, top INT DEFAULT 20, as_of DATE DEFAULT NULL)
RETURNS TABLE (subject_id BIGINT, rank INT, person_id BIGINT, similarity DOUBLE, model_id STRING)
RETURN
WITH member AS (
  SELECT DISTINCT cohort.subject_id, asked.top
  FROM (SELECT cohort_id, top) AS asked JOIN cohort ON cohort.cohort_definition_id = asked.cohort_id
),
checked AS (
  SELECT CASE
    WHEN count(*) = 0 THEN raise_error('phevec: That cohort has no member. See the view cohort.')
    WHEN min(top) BETWEEN 1 AND 1000 AND sum(top) <= 10000000 AND count(*) <= 200000 THEN min(top)
    ELSE raise_error('phevec: top must be 1 to 1000, for at most 200,000 members and ten million rows.')
  END AS top
  FROM member
),
pooled AS (
  SELECT vector.model_id, vector.person_id, vector.embedding, vector.norm, checked.top
  FROM comparable_embedding(as_of) AS vector
  JOIN member ON member.subject_id = vector.person_id
  CROSS JOIN checked
),
candidate AS (
  SELECT model_id, person_id, embedding, norm FROM comparable_embedding(as_of) WHERE is_candidate
),
-- In process, phevec/query/nearest.py gives the same rows.
nearest AS (
  SELECT subject_id, rank, person_id, similarity, model_id
  FROM (
    SELECT *, row_number() OVER (PARTITION BY subject_id ORDER BY similarity DESC, person_id) AS rank
    FROM (
      SELECT /*+ BROADCAST(one) */
        one.person_id AS subject_id, one.top, other.person_id, other.model_id,
        dot_product(one.embedding, other.embedding) / (one.norm * other.norm) AS similarity
      FROM candidate AS other JOIN pooled AS one ON one.model_id = other.model_id
      WHERE other.person_id <> one.person_id
    )
  )
  -- The constant lets each of Spark's tasks keep only its own nearest.
  WHERE rank <= 1000 AND rank <= top
)
SELECT member.subject_id, nearest.rank, nearest.person_id, nearest.similarity, nearest.model_id
FROM member LEFT JOIN nearest ON nearest.subject_id = member.subject_id
-- This branch has no row. It makes Spark raise the errors above even when there is nobody to join.
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL FROM checked WHERE top IS NULL
