-- `matched_controls` with `by_vector`: each case takes the free control whose yearly vector is nearest by cosine.
CREATE FUNCTION matched_on_vectors(
  cohort_id INT, ratio INT, max_gap_days INT, min_similarity DOUBLE, birth_years INT, pool_size INT,
  later_cases BOOLEAN, without_phecode STRING
)
RETURNS TABLE (
  case_id BIGINT, index_date DATE, n_controls INT, rank INT, control_id BIGINT, similarity DOUBLE, unmatched STRING,
  model_id STRING
)
RETURN
WITH asked AS (
  SELECT cohort_id, max_gap_days, min_similarity
  WHERE CASE WHEN max_gap_days >= 1 THEN true ELSE raise_error('phevec: max_gap_days must be positive.') END
),
pooled AS (
  SELECT pool.*, asked.min_similarity
  FROM matching_pool(cohort_id, ratio, birth_years, pool_size, later_cases, without_phecode) AS pool CROSS JOIN asked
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
    AND (other.person_id = one.person_id OR one.entry_date <= other.control_until)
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
  JOIN (
    SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
  ) AS entry ON entry.cohort_definition_id = asked.cohort_id
  LEFT JOIN person ON person.person_id = entry.subject_id
  LEFT JOIN observation_period AS period
    ON period.person_id = person.person_id AND entry.entry_date BETWEEN period.start_date AND period.end_date
  LEFT JOIN known_year_embedding AS vector
    ON vector.person_id = person.person_id AND entry.entry_date BETWEEN vector.valid_from AND vector.valid_to
)
SELECT
  case_id, index_date, n_controls, rank, control_id, similarity,
  CASE WHEN n_candidates = 0 THEN 'no eligible control' WHEN n_controls = 0 THEN 'eligible controls all taken' END,
  model_id
FROM matched
UNION ALL
SELECT subject_id, entry_date, 0, NULL, NULL, NULL, reason, NULL FROM unfit WHERE reason IS NOT NULL
