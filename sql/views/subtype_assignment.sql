-- The rows of `all_subtype_assignment` that belong to the analyses in `subtype_analysis`, with each subtype's label.
SELECT assignment.*, profile.label
FROM all_subtype_assignment AS assignment
JOIN subtype_profile AS profile USING (analysis_id, subtype)
