-- The people most like one person on a day.
-- :person  The person_id.
-- :index_date  The day, which is also the cohort's.
-- :top = 20  How many.
SELECT person_id AS subject_id, date(:index_date) AS cohort_start_date
FROM similar_patients(:person, :top, :index_date)
