"""What sort of thing a coded event is, as a page calls it."""

from phevec.code_spelling import DRUGS, LABS

KINDS = {"diagnosis": "Diagnoses", "procedure": "Procedures", "drug": "Drugs", "test": "Tests", "other": "Other codes"}

# A build of format 1 has no code_name.
KIND = f"""CASE
  WHEN vocabulary_id = '{DRUGS}' THEN 'drug'
  WHEN vocabulary_id = '{LABS}' THEN 'test'
  WHEN coalesce(is_diagnosis, vocabulary_id IN ('ICD9CM', 'ICD10CM', 'ICD10')) THEN 'diagnosis'
  WHEN vocabulary_id IN ('ICD9Proc', 'ICD10PCS', 'CPT4', 'HCPCS') THEN 'procedure'
  ELSE 'other' END"""
"""DuckDB's SQL, over rows that are joined to `code_name`."""
