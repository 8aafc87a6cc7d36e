-- `matched_controls` by default: each case takes the free control that leaves the least imbalance in
-- `person_covariate`, summed over the sets so far. It needs no model.
CREATE FUNCTION matched_on_covariates(
  cohort_id INT,
  ratio INT DEFAULT 1,
  birth_years INT DEFAULT 5,
  pool_size INT DEFAULT 2000,
  later_cases BOOLEAN DEFAULT true,
  without_phecode STRING DEFAULT NULL
)
RETURNS TABLE (case_id BIGINT, index_date DATE, n_controls INT, rank INT, control_id BIGINT, unmatched STRING)
RETURN
WITH pooled AS (
  SELECT * FROM matching_pool(cohort_id, ratio, birth_years, pool_size, later_cases, without_phecode)
),
span AS (
  SELECT pooled.*, period.start_date AS first_day, least(period.end_date, pooled.death_date) AS last_day
  FROM pooled JOIN observation_period AS period ON period.person_id = pooled.person_id
),
disease AS (
  SELECT * FROM cohort_disease(cohort_id, without_phecode)
),
-- Cases may have the disease before they enter, and controls never do, so its family cannot be balanced.
numbered AS (
  SELECT domain, covariate, row_number() OVER (ORDER BY domain, covariate) AS number
  FROM (
    SELECT DISTINCT domain, covariate FROM person_covariate WHERE domain IN ('race', 'ethnicity', 'deprivation')
    UNION ALL
    SELECT 'phecode', known.phecode
    FROM phecode AS known LEFT ANTI JOIN disease USING (family)
  )
),
flag AS (
  SELECT pooled.pool, held.person_id, numbered.number, held.first_day
  FROM person_covariate AS held
  JOIN pooled ON pooled.person_id = held.person_id
  JOIN numbered ON numbered.domain = held.domain AND numbered.covariate = held.covariate
  WHERE held.domain IN ('race', 'ethnicity', 'deprivation', 'phecode')
),
contact AS (
  SELECT
    pooled.pool, held.person_id, held.first_day, held.last_day,
    CASE held.covariate WHEN 'admissions' THEN 0 WHEN 'emergency visits' THEN 1 ELSE 2 END AS kind
  FROM person_covariate AS held JOIN pooled ON pooled.person_id = held.person_id
  WHERE held.domain = 'use of care'
),
-- From here to `balanced` is the greedy step. In process, phevec/query/balanced_matching.py gives the same rows.
gathered AS (
  SELECT
    slice, pool, ratio,
    collect_list(struct(
      person_id AS id, draw, birth_date, first_day, last_day, control_until, flags,
      coalesce(contacts, array()) AS contacts
    )) AS people,
    collect_list(struct(entry_date AS index_date, draw, person_id AS id, pool))
      FILTER (WHERE entry_date BETWEEN first_day AND last_day) AS cases
  FROM span
  JOIN (SELECT person_id, collect_list(struct(number, first_day)) AS flags FROM flag GROUP BY ALL) USING (person_id)
  LEFT JOIN (
    SELECT person_id, collect_list(struct(kind, first_day, last_day)) AS contacts FROM contact GROUP BY ALL
  ) USING (person_id)
  GROUP BY slice, pool, ratio
),
-- The pools of a slice share one imbalance, so that one makes up for what another lacks.
queue AS (
  SELECT
    ratio, map_from_entries(collect_list(struct(pool, people))) AS pools, int(sum(size(cases))) AS n,
    sort_array(flatten(collect_list(cases))) AS cases
  FROM gathered
  WHERE size(cases) > 0
  GROUP BY slice, ratio
),
-- The cases take turns, for `ratio` rounds. `sofar` holds the cases' covariates less the controls', and one entry a
-- turn. Levels are whole numbers, in which a flag is 16. At most four flags' worth of any imbalance counts.
-- `transform(array(value), name -> ...)[0]` names a value.
chosen AS (
  SELECT inline(aggregate(
    sequence(0, n * ratio - 1),
    struct(
      array_repeat(0L, n_flags + 1) AS flags, array_repeat(0L, 6) AS levels,
      CAST(array() AS ARRAY<BIGINT>) AS taken, CAST(array() AS ARRAY<INT>) AS n_candidates
    ),
    (sofar, turn) -> transform(array(cases[turn % n]), one -> transform(
      array(transform(
        filter(
          pools[one.pool],
          p -> one.index_date BETWEEN p.first_day AND p.last_day AND (p.id = one.id OR one.index_date <= p.control_until)
        ),
        p -> transform(
          array(struct(
            filter(p.flags, f -> f.first_day <= one.index_date).number AS flags,
            filter(p.contacts, c -> one.index_date BETWEEN c.first_day AND c.last_day).kind AS kinds
          )),
          held -> struct(p.draw AS draw, p.id AS id, held.flags AS flags, array(
            floor(datediff(one.index_date, p.birth_date) / 114),
            floor(16 * sqrt(datediff(one.index_date, p.first_day) / 30)),
            floor(16 * sqrt(size(held.flags) - 3)),
            floor(16 * sqrt(size(held.kinds) - size(array_remove(held.kinds, 0)))),
            floor(16 * sqrt(size(held.kinds) - size(array_remove(held.kinds, 1)))),
            floor(16 * sqrt(size(held.kinds) - size(array_remove(held.kinds, 2))))
          ) AS levels)
        )[0]
      )),
      known -> transform(
        transform(filter(known, p -> p.id = one.id), own -> struct(
          own AS own,
          transform(
            sofar.flags, (total, number) -> greatest(-4, least(4, total)) + int(array_contains(own.flags, number))
          ) AS flags,
          zip_with(sofar.levels, own.levels, (total, level) -> greatest(-64, least(64, total)) + level) AS levels,
          array_append(array_intersect(sofar.taken, known.id), one.id) AS barred
        )),
        wanted -> transform(
          array(array_min(transform(filter(known, p -> NOT array_contains(wanted.barred, p.id)), p -> struct(
            aggregate(p.flags, 0L, (total, number) -> total + 256 * (1 - 2 * wanted.flags[number]))
            + aggregate(zip_with(wanted.levels, p.levels, (a, b) -> a - b), 0L, (total, gap) -> total + gap * gap)
            AS imbalance,
            p AS control
          ))).control),
          best -> struct(
            if(best IS NULL, sofar.flags, transform(sofar.flags, (total, number) -> total
              + int(array_contains(wanted.own.flags, number)) - int(array_contains(best.flags, number))
            )) AS flags,
            if(best IS NULL, sofar.levels, transform(
              sofar.levels, (total, place) -> total + wanted.own.levels[place] - best.levels[place]
            )) AS levels,
            array_append(sofar.taken, best.id) AS taken,
            array_append(sofar.n_candidates, size(known) - 1) AS n_candidates
          )
        )[0]
      )[0]
    )[0])[0],
    sofar -> transform(cases, (one, place) -> struct(
      one.id AS case_id,
      one.index_date AS index_date,
      sofar.n_candidates[place] AS n_candidates,
      array_compact(transform(sequence(0, ratio - 1), lap -> sofar.taken[lap * n + place])) AS controls
    ))
  ))
  FROM queue CROSS JOIN (SELECT int(count(*)) AS n_flags FROM numbered)
),
balanced AS (
  SELECT case_id, index_date, n_candidates, size(controls) AS n_controls, place + 1 AS rank, control_id
  FROM chosen LATERAL VIEW OUTER posexplode(controls) AS place, control_id
),
unobserved AS (
  SELECT entry.subject_id, entry.entry_date
  FROM (
    SELECT cohort_definition_id, subject_id, min(cohort_start_date) AS entry_date FROM cohort GROUP BY ALL
  ) AS entry
  LEFT JOIN person ON person.person_id = entry.subject_id
  LEFT JOIN observation_period AS period
    ON period.person_id = person.person_id AND entry.entry_date BETWEEN period.start_date AND period.end_date
  WHERE entry.cohort_definition_id = cohort_id AND (period.person_id IS NULL OR person.death_date < entry.entry_date)
)
SELECT
  case_id, index_date, n_controls, rank, control_id,
  CASE WHEN n_candidates = 0 THEN 'no eligible control' WHEN n_controls = 0 THEN 'eligible controls all taken' END
FROM balanced
UNION ALL
SELECT subject_id, entry_date, 0, NULL, NULL, 'not observed at the index date' FROM unobserved
