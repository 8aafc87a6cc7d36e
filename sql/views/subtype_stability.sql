-- One division into subtypes that was tried, and how well it came back on resampling. `valley` is an upper bound of
-- the density between its two closest subtypes, as a share of the lower peak.
SELECT analysis_id, model_id, phecode, inline(stability) FROM subtype_result
