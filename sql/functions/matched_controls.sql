-- Up to `ratio` controls for each member of a cohort, nearest by cosine at the member's first entry, each used once.
-- No control has a code of the cohort's phecode, or of `without_phecode`, by that date.
-- A case with no control has one row, with the reason in `unmatched`.
CREATE FUNCTION matched_controls(
  cohort_id INT,
  ratio INT DEFAULT 1,
  max_gap_days INT DEFAULT 730,
  min_similarity DOUBLE DEFAULT NULL,
  birth_years INT DEFAULT 5,
  pool_size INT DEFAULT 2000,
  later_cases BOOLEAN DEFAULT true,
  without_phecode STRING DEFAULT NULL
)
RETURNS TABLE (
  case_id BIGINT, index_date DATE, n_controls INT, rank INT, control_id BIGINT, similarity DOUBLE, unmatched STRING,
  model_id STRING
)
RETURN
WITH asked AS (
  SELECT cohort_id, ratio, max_gap_days, min_similarity, birth_years, pool_size, later_cases, without_phecode
  WHERE CASE
    WHEN ratio BETWEEN 1 AND 100 AND pool_size BETWEEN 2 AND 5000 AND birth_years >= 1 AND max_gap_days >= 1 THEN true
    ELSE raise_error('phevec: ratio must be 1 to 100, pool_size 2 to 5000, and birth_years and max_gap_days positive.')
  END
),
entry AS (
  SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
),
definition AS (
  SELECT asked.cohort_id, coalesce(asked.without_phecode, stored.phecode) AS phecode, stored.origin
  FROM asked LEFT JOIN cohort_definition AS stored ON stored.cohort_definition_id = asked.cohort_id
),
-- The first release did not record a phecode_cases cohort's phecode. It is among those that all members had at entry.
unrecorded AS (
  SELECT entry.subject_id, entry.entry_date, count(*) OVER () AS n_members
  FROM definition
  JOIN entry ON entry.cohort_definition_id = definition.cohort_id
  LEFT SEMI JOIN person ON person.person_id = entry.subject_id
  WHERE definition.phecode IS NULL AND lower(definition.origin) LIKE 'template phecode_cases'
),
disease AS (
  SELECT CASE
    WHEN known.phecode IS NOT NULL OR asked.without_phecode IS NULL THEN definition.phecode
    ELSE raise_error('phevec: The phecode map has no such phecode. Write without_phecode as the view phecode does.')
  END AS phecode
  FROM asked CROSS JOIN definition LEFT JOIN phecode AS known ON known.phecode = definition.phecode
  UNION ALL
  SELECT held.phecode
  FROM unrecorded
  JOIN person_phecode AS held ON held.person_id = unrecorded.subject_id AND held.first_date <= unrecorded.entry_date
  GROUP BY held.phecode
  HAVING count(*) = max(n_members)
),
-- A case may enter only with its second code, so not being in the cohort does not show that somebody is free of it.
diagnosed AS (
  SELECT person_id, min(first_date) AS first_date
  FROM person_phecode LEFT SEMI JOIN disease USING (phecode)
  GROUP BY ALL
),
stratified AS (
  SELECT
    asked.*, person.person_id, entry.entry_date, diagnosed.first_date, person.sex,
    floor(person.year_of_birth / asked.birth_years) AS band
  FROM asked
  CROSS JOIN person
  LEFT JOIN diagnosed ON diagnosed.person_id = person.person_id
  LEFT JOIN entry ON entry.cohort_definition_id = asked.cohort_id AND entry.subject_id = person.person_id
),
-- Everybody is in one pool, and matching stays inside it. That bounds the work per case, and pools cannot compete.
pooled AS (
  SELECT *, concat_ws(
    '/', sex, band, pmod(xxhash64(person_id), ceil(count(*) OVER (PARTITION BY sex, band) / pool_size))
  ) AS pool
  FROM stratified
),
-- In process, the joins from here to `pair` run in the order written. The smaller side goes on the right.
span AS (
  SELECT pooled.*, span.first_day, span.last_day, span.model_id, span.embedding, span.norm
  FROM matching_span(max_gap_days) AS span JOIN pooled ON span.person_id = pooled.person_id
),
-- A case also pairs with itself, so that one with no candidate keeps a row.
pair AS (
  SELECT
    one.pool, one.model_id, one.ratio, one.min_similarity, one.person_id AS case_id, one.entry_date AS index_date,
    other.person_id AS control_id,
    dot_product(one.embedding, other.embedding) / (one.norm * other.norm) AS similarity
  FROM span AS other
  JOIN span AS one ON other.pool = one.pool AND other.model_id = one.model_id
  WHERE one.entry_date BETWEEN one.first_day AND one.last_day
    AND one.entry_date BETWEEN other.first_day AND other.last_day
    AND (
      other.person_id = one.person_id
      OR (other.entry_date IS NULL OR one.later_cases AND other.entry_date > one.entry_date)
        AND (other.first_date IS NULL OR other.first_date > one.entry_date)
    )
),
ranked AS (
  SELECT pool, model_id, ratio, case_id, index_date, xxhash64(case_id, 'turn') AS draw, sort_array(
    collect_list(struct(-similarity AS negated, control_id))
    FILTER (WHERE control_id <> case_id AND (min_similarity IS NULL OR similarity >= min_similarity))
  ) AS candidates
  FROM pair
  GROUP BY pool, model_id, ratio, case_id, index_date
),
-- From here to `matched` is the greedy step. In process, phevec/query/greedy_matching.py gives the same rows.
-- A pool takes at most cases x ratio controls, so no case gets further down its list than that.
shortlisted AS (
  SELECT pool, model_id, ratio, case_id, index_date, draw,
    slice(candidates, 1, int(count(*) OVER (PARTITION BY pool)) * ratio) AS candidates
  FROM ranked
),
queue AS (
  SELECT model_id, ratio, int(count(*)) AS n, sort_array(collect_list(struct(
    index_date, draw, case_id, candidates.control_id AS ids, candidates.negated AS negated
  ))) AS cases
  FROM shortlisted
  GROUP BY pool, model_id, ratio
),
-- The cases take turns, for `ratio` rounds. `taken` gains one entry a turn: the nearest free candidate, or null.
chosen AS (
  SELECT model_id, inline(aggregate(
    sequence(0, n * ratio - 1),
    CAST(array() AS ARRAY<BIGINT>),
    (taken, turn) -> array_append(taken, get(array_except(cases[turn % n].ids, taken), 0)),
    taken -> transform(cases, (one, place) -> struct(
      one.case_id AS case_id,
      one.index_date AS index_date,
      size(one.ids) AS n_candidates,
      transform(
        array_compact(transform(sequence(0, ratio - 1), lap -> taken[lap * n + place])),
        id -> struct(id, -element_at(one.negated, int(array_position(one.ids, id))) AS similarity)
      ) AS controls
    ))
  ))
  FROM queue
),
matched AS (
  SELECT
    case_id, index_date, n_candidates, size(controls) AS n_controls, place + 1 AS rank, control.id AS control_id,
    control.similarity, model_id
  FROM chosen LATERAL VIEW OUTER posexplode(controls) AS place, control
),
unfit AS (
  SELECT entry.subject_id, entry.entry_date, CASE
    WHEN period.person_id IS NULL OR person.death_date < entry.entry_date THEN 'not observed at the index date'
    WHEN vector.person_id IS NULL THEN 'no vector before the index date'
    WHEN datediff(entry.entry_date, vector.data_through) > asked.max_gap_days THEN 'no recent vector'
  END AS reason
  FROM asked
  JOIN entry ON entry.cohort_definition_id = asked.cohort_id
  LEFT JOIN person ON person.person_id = entry.subject_id
  LEFT JOIN observation_period AS period
    ON period.person_id = person.person_id AND entry.entry_date BETWEEN period.start_date AND period.end_date
  LEFT JOIN person_year_embedding AS vector
    ON vector.person_id = person.person_id AND entry.entry_date BETWEEN vector.valid_from AND vector.valid_to
)
SELECT
  case_id, index_date, n_controls, rank, control_id, similarity,
  CASE WHEN n_candidates = 0 THEN 'no eligible control' WHEN n_controls = 0 THEN 'eligible controls all taken' END,
  model_id
FROM matched
UNION ALL
SELECT subject_id, entry_date, 0, NULL, NULL, NULL, reason, NULL FROM unfit WHERE reason IS NOT NULL
