-- The people at highest predicted risk, entering on the prediction's index date.
-- :target  A phecode or an outcome.
-- :top = 100  The most people.
-- :min_risk = 0  The least risk.
-- :task = NULL  The task; by default onset or outcomes.
-- :model = NULL  The model_id; by default the served model.
-- :index_date = NULL  By default the latest.
SELECT person_id AS subject_id, index_date AS cohort_start_date
FROM high_risk(:target, :top, :min_risk, :task, :model, :index_date)
