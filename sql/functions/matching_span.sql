-- The stretches of days on which a person can be matched: alive, observed, and with a vector whose last event is at
-- most `max_gap_days` old. A person's stretches do not overlap.
CREATE FUNCTION matching_span(max_gap_days INT)
RETURNS TABLE (person_id BIGINT, first_day DATE, last_day DATE, model_id STRING, embedding ARRAY<FLOAT>, norm DOUBLE)
RETURN
SELECT * FROM (
  SELECT
    vector.person_id,
    greatest(vector.valid_from, period.start_date) AS first_day,
    least(vector.valid_to, period.end_date, person.death_date, date_add(vector.data_through, max_gap_days)) AS last_day,
    vector.model_id, vector.embedding, vector.norm
  FROM known_year_embedding AS vector
  JOIN observation_period AS period ON period.person_id = vector.person_id
  JOIN person ON person.person_id = vector.person_id
)
WHERE first_day <= last_day
