-- As `subtype_enrichment`, for one stratum against the others of its axis.
SELECT analysis_id, model_id, phecode, inline(stratum_enrichment) FROM subtype_result
