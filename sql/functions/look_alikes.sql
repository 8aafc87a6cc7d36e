-- The `top` people outside a cohort who are nearest, by cosine, to the mean direction of its members' vectors at
-- their first entry. With `as_of`, the members are those who had entered by then, and only people observed on that day
-- are found, as they were then. Where no member has a vector at entry, they are taken as the others are.
CREATE FUNCTION look_alikes(cohort_id INT, top INT DEFAULT 100, as_of DATE DEFAULT NULL)
RETURNS TABLE (rank INT, person_id BIGINT, similarity DOUBLE, data_through DATE, model_id STRING)
RETURN
WITH labelled AS (
  SELECT vector.*, member.subject_id IS NOT NULL AS is_member
  FROM (SELECT cohort_id, as_of) AS asked
  CROSS JOIN comparable_embedding(as_of) AS vector
  LEFT JOIN (
    SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
  ) AS member
    ON member.cohort_definition_id = asked.cohort_id AND member.subject_id = vector.person_id
    AND (asked.as_of IS NULL OR member.entry_date <= asked.as_of)
),
at_entry AS (
  SELECT vector.model_id, vector.norm, vector.embedding
  FROM (SELECT cohort_id, as_of) AS asked
  JOIN entry_embedding AS vector ON vector.cohort_definition_id = asked.cohort_id
  JOIN (
    SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
  ) AS member
    ON member.cohort_definition_id = vector.cohort_definition_id AND member.subject_id = vector.person_id
    AND member.entry_date = vector.index_date
  WHERE asked.as_of IS NULL OR vector.index_date <= asked.as_of
),
resembled AS (
  SELECT * FROM at_entry
  UNION ALL
  SELECT model_id, norm, embedding FROM labelled CROSS JOIN (SELECT count(*) AS n_at_entry FROM at_entry) AS counted
  WHERE is_member AND counted.n_at_entry = 0
),
-- A sum of whole numbers does not depend on the order of its terms.
summed AS (
  SELECT model_id, pos, sum(bigint(col / norm * 1e11)) / 1e11 AS total
  FROM (SELECT model_id, norm, posexplode(embedding) FROM resembled)
  GROUP BY model_id, pos
),
direction AS (
  SELECT
    sort_array(collect_list(struct(pos, float(total) AS total))).total AS embedding,
    CASE
      WHEN count(DISTINCT model_id) = 1 AND max(abs(total)) > 0 THEN first(model_id)
      ELSE raise_error('phevec: That cohort has no member with a vector (on that day), or their vectors cancel out.')
    END AS model_id
  FROM summed
),
centre AS (
  SELECT *, sqrt(dot_product(embedding, embedding)) AS norm FROM direction
),
scored AS (
  SELECT /*+ BROADCAST(centre) */
    other.person_id,
    dot_product(centre.embedding, other.embedding) / (centre.norm * other.norm) AS similarity,
    other.data_through,
    other.model_id
  FROM labelled AS other
  JOIN centre ON other.model_id = centre.model_id
  WHERE other.is_candidate AND NOT other.is_member
)
SELECT * FROM (SELECT row_number() OVER (ORDER BY similarity DESC, person_id) AS rank, * FROM scored)
WHERE rank <= top
-- This branch has no row. It makes Spark raise the error above even when there is nobody to join.
UNION ALL SELECT NULL, NULL, NULL, NULL, NULL FROM centre WHERE model_id IS NULL
