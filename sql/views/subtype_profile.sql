-- One subtype: its label, size, stability (mean Jaccard overlap), percentiles of onset age, and who was followed.
-- `n_deaths_unobserved` counts deaths after observation ended, which survival treats as censored.
SELECT analysis_id, model_id, phecode, inline(profile) FROM subtype_result
