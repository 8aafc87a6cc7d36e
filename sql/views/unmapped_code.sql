-- The diagnoses that have no phecode. Small counts are shown: this is not for sharing.
SELECT vocabulary_id, code, n_events, n_people, name
FROM code
LEFT ANTI JOIN (SELECT vocabulary_id, code FROM code_name WHERE NOT is_diagnosis) USING (vocabulary_id, code)
WHERE size(phecodes) = 0 AND vocabulary_id NOT IN ('ICD9Proc', 'ICD10PCS', 'CPT4', 'HCPCS', 'DRUG', 'LAB')
