-- One stratum of one axis, with the columns of `subtype_profile`. It is a cut through a continuum, not a subtype.
SELECT analysis_id, model_id, phecode, inline(stratum_profile) FROM subtype_result
