-- The share of the subtypes' entropy that site, record length, onset year, onset age or sex explains, with a
-- chi-squared test.
SELECT analysis_id, model_id, phecode, inline(association) FROM subtype_result
