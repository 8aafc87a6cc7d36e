-- The BIC of one mixture, by its number of components and whether they share a covariance (`tied`) or not (`full`).
SELECT analysis_id, model_id, phecode, inline(bic) FROM subtype_result
