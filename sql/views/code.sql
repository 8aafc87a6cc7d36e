-- Each code in `code_event`, with its numbers of events and people, its phecodes after rollup, and its name.
SELECT vocabulary_id, code, n_events, n_people, coalesce(phecodes, array()) AS phecodes, name
FROM (
    SELECT vocabulary_id, code, count(*) AS n_events, count(DISTINCT person_id) AS n_people
    FROM code_event
    GROUP BY vocabulary_id, code
)
LEFT JOIN (
    SELECT vocabulary_id, code, sort_array(collect_list(phecode)) AS phecodes
    FROM phecode_map
    GROUP BY vocabulary_id, code
) USING (vocabulary_id, code)
LEFT JOIN code_name USING (vocabulary_id, code)
