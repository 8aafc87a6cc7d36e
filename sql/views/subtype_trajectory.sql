-- How many of a subtype had a phecode by onset (`before`) or first got it in the years after (`gained`).
-- `rank` is 1 to 15 for the subtype's commonest, and null where the phecode is listed only for comparison.
SELECT analysis_id, model_id, phecode, inline(trajectory) FROM subtype_result
