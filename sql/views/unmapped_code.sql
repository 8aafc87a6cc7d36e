-- The diagnoses and standard concepts that have no phecode. Small counts are shown: this is not for sharing.
SELECT vocabulary_id, code, n_events, n_people
FROM code
WHERE size(phecodes) = 0 AND vocabulary_id NOT IN ('ICD9Proc', 'ICD10PCS', 'CPT4', 'HCPCS')
