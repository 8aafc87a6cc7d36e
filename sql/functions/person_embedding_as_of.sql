-- Each person's vector as it stood on a day: it saw only events before that day.
-- `observed` says whether the person was then alive and in an observation period.
CREATE FUNCTION person_embedding_as_of(as_of DATE)
RETURNS TABLE (
  model_id STRING, person_id BIGINT, data_through DATE, embedding ARRAY<FLOAT>, norm DOUBLE, observed BOOLEAN
)
RETURN
SELECT
  vector.model_id, vector.person_id, vector.data_through, vector.embedding, vector.norm,
  period.person_id IS NOT NULL AND coalesce(asked.as_of <= person.death_date, true)
FROM (SELECT as_of) AS asked
JOIN known_year_embedding AS vector ON asked.as_of BETWEEN vector.valid_from AND vector.valid_to
JOIN person ON person.person_id = vector.person_id
LEFT JOIN observation_period AS period
  ON period.person_id = vector.person_id AND asked.as_of BETWEEN period.start_date AND period.end_date
