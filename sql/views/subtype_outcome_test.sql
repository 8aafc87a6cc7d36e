-- Whether the subtypes add anything to age, sex and the number of codes for one outcome: in words, as a likelihood
-- ratio test, and as the concordance without and with them.
SELECT analysis_id, model_id, phecode, inline(outcome_test) FROM subtype_result
