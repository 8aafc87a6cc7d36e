-- As `subtype_enrichment`, for the stratum at either end of an axis against the others.
SELECT analysis_id, model_id, phecode, inline(stratum_enrichment) FROM subtype_result
