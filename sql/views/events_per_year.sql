-- Events and people, by calendar year and vocabulary.
SELECT year(event_date) AS year, vocabulary_id, count(*) AS n_events, count(DISTINCT person_id) AS n_people
FROM code_event
GROUP BY year(event_date), vocabulary_id
