-- One term of the type II ANOVA of a principal component of the mean vectors after the landmark.
SELECT analysis_id, model_id, phecode, inline(anova) FROM subtype_result
