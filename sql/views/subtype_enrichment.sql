-- One logistic regression of a comorbidity, recorded by the landmark, on one subtype against the rest, adjusted for
-- onset age, sex, race, ethnicity and site. `q_value` is Benjamini-Hochberg's. The p-values only describe the
-- clusters, which were formed from the same codes.
SELECT analysis_id, model_id, phecode, inline(enrichment) FROM subtype_result
