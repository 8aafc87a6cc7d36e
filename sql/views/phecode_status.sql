-- Every person against every phecode, by the phecode convention, so filter on phecode. `status` is `case` (two dates
-- or more), `control`, or why neither: `wrong sex`, `one date`, or `excluded` for a holder of a related phecode.
SELECT
    p.person_id,
    d.phecode,
    coalesce(own.n_dates, 0) AS n_dates,
    CASE
        WHEN wrong_sex.phecode IS NOT NULL THEN 'wrong sex'
        WHEN own.n_dates >= 2 THEN 'case'
        WHEN own.n_dates = 1 THEN 'one date'
        WHEN related.person_id IS NOT NULL THEN 'excluded'
        ELSE 'control'
    END AS status
FROM person AS p
CROSS JOIN phecode AS d
LEFT JOIN wrong_sex ON wrong_sex.phecode = d.phecode AND wrong_sex.sex = p.sex
LEFT JOIN person_phecode AS own ON own.person_id = p.person_id AND own.phecode = d.phecode
LEFT JOIN (
    SELECT DISTINCT held.person_id, ranges.phecode
    FROM (SELECT phecode, explode(exclusions) AS excluded FROM phecode) AS ranges
    JOIN person_phecode AS held ON held.phecode = ranges.excluded
) AS related ON related.person_id = p.person_id AND related.phecode = d.phecode
