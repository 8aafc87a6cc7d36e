-- The rows of `all_stratum_assignment` that belong to the analyses in `subtype_analysis`, with each stratum's label.
-- Strata are cuts through a continuum, not subtypes.
SELECT assignment.*, profile.label, axes.is_stable
FROM all_stratum_assignment AS assignment
JOIN stratum_profile AS profile USING (analysis_id, axis, stratum)
JOIN stratum_axis AS axes USING (analysis_id, axis)
