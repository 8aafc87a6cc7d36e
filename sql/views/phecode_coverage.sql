-- For each vocabulary, its codes and events, and how many of each have a phecode.
SELECT
    vocabulary_id,
    count(*) AS n_codes,
    count_if(size(phecodes) > 0) AS n_codes_mapped,
    sum(n_events) AS n_events,
    sum(IF(size(phecodes) > 0, n_events, 0)) AS n_events_mapped
FROM code
GROUP BY vocabulary_id
