-- The people outside a cohort who are most like its members on a day.
-- :cohort  The cohort to resemble.
-- :index_date  The day, which is also the new cohort's.
-- :top = 100  How many.
SELECT person_id AS subject_id, date(:index_date) AS cohort_start_date
FROM look_alikes(:cohort, :top, :index_date)
