import pytest

from phevec.etl.codes.spellings import resolve_spellings
from phevec.etl.settings import CdmSettings

CONDITION, PROCEDURE = "condition_occurrence", "procedure_occurrence"
LOCAL, READ, WHO = 2_000_000_001, 7, 8
CONCEPTS = "SELECT id AS concept_id, struct(vocabulary_id, code, 'condition' domain, false family_history) concept FROM"
FEW_CONCEPTS = f"""{CONCEPTS} VALUES ({LOCAL}L, 'Local', '1'), ({READ}L, 'Read', 'H33'), ({WHO}L, 'ICD10', 'E11.9')
    t(id, vocabulary_id, code)"""
WHOLE_ICD9 = f"""{CONCEPTS} (
    SELECT id, 'ICD9CM' vocabulary_id, IF(id = 1000000, '401.9', string(id)) code FROM range(1000000, 1017000, 1, 1))"""

UNDECLARED = [
    (CONDITION, "25000", 0, "ICD9CM:250.00"),
    (CONDITION, "\u00a0i10\t", 0, "ICD10CM:I10"),
    (CONDITION, "NULL", 0, ""),
    (CONDITION, "250.", 0, "ICD9CM:250"),
    (CONDITION, "E9331", 0, "ICD9CM:E933.1"),
    (CONDITION, "E8120", 0, "ICD9CM:E812.0"),
    (CONDITION, "E785", 0, "ICD10CM:E78.5"),
    (CONDITION, "E880.9", 0, "ICD9CM:E880.9"),
    (CONDITION, "E88.09", 0, "ICD10CM:E88.09"),
    (CONDITION, "E850", 0, "ICD9CM:E850 ICD10CM:E85.0"),
    (CONDITION, "V4352XA", 0, "ICD10CM:V43.52XA"),
    (CONDITION, "J1100", 0, "ICD10CM:J11.00"),
    (CONDITION, "I10X", 0, "ICD10CM:I10"),
    (CONDITION, "icd-9-cm: E850", 0, "ICD9CM:E850"),
    (CONDITION, "ICD10 E850", 0, "ICD10CM:E85.0"),
    (CONDITION, "H330.", 0, ""),
    (CONDITION, "44054006", 0, ""),
    (CONDITION, "ICD9:250.00", WHO, "ICD10:E11.9"),
    (CONDITION, "H33", READ, ""),
    (CONDITION, "250", LOCAL, ""),
    (CONDITION, "I48.91", LOCAL, "ICD10CM:I48.91"),
    (PROCEDURE, "ICD9:640", 0, "ICD9Proc:64.0"),
    (PROCEDURE, "0DTJ4ZZ", 0, "ICD10PCS:0DTJ4ZZ"),
    (PROCEDURE, "B2111ZZ", 0, "ICD10PCS:B2111ZZ"),
    (PROCEDURE, "BANDAGE", 0, ""),
    (PROCEDURE, "4249893", 0, ""),
    (PROCEDURE, "J1100", 0, "HCPCS:J1100"),
    (PROCEDURE, "3074F", 0, "CPT4:3074F"),
    (PROCEDURE, "Z1211", 0, "ICD10CM:Z12.11"),
    (PROCEDURE, "V2501", 0, "ambiguous vocabulary"),
    ("observation", "G0008", 0, "ambiguous vocabulary"),
    ("observation", "25000", 0, ""),
    ("measurement", "B12", 0, ""),
    ("measurement", "50912", 0, ""),
    ("measurement", "CPT4:82947", 0, "CPT4:82947"),
    ("measurement", "R73.09", 0, "ICD10CM:R73.09"),
    ("device_exposure", "E0601", 0, "HCPCS:E0601"),
    ("drug_exposure", "J9035", 0, "HCPCS:J9035"),
    ("drug_exposure", "N02", 0, ""),
]
WHO_SITE = [
    (CONDITION, "E850", 0, "ICD10:E85.0"),
    (CONDITION, "G63.2*", 0, "ICD10:G63.2"),
    (CONDITION, "ICD10CM:E850", 0, "ICD10CM:E85.0"),
    (CONDITION, "250", 0, ""),
    (PROCEDURE, "36215", 0, "CPT4:36215"),
    ("measurement", "82947", 0, "CPT4:82947"),
    ("observation", "82947", 0, ""),
]
WHOLE_VOCABULARY = [
    (CONDITION, "E850", 0, "ICD10CM:E85.0"),
    (CONDITION, "4019", 0, "ICD9CM:401.9"),
    (CONDITION, "40177", 0, ""),
    (CONDITION, "E933.1", 0, "ICD9CM:E933.1"),
]


@pytest.mark.parametrize(
    ("cases", "concepts", "settings"),
    [
        (UNDECLARED, FEW_CONCEPTS, {}),
        (WHO_SITE, FEW_CONCEPTS, {"vocabularies": ["ICD10"], "table_vocabularies": {"measurement": ["CPT4"]}}),
        (WHOLE_VOCABULARY, WHOLE_ICD9, {}),
    ],
    ids=["undeclared", "declared", "whole vocabulary"],
)
def test_what_a_spelling_alone_shows(spark, cases, concepts, settings):
    values = ", ".join(
        f"({n}, '{table}', '{value}', {source}L, 0L)" for n, (table, value, source, _) in enumerate(cases)
    )
    spellings = spark.sql(f"SELECT * FROM VALUES {values} t(n, source_table, value, source_concept_id, concept_id)")
    resolved = resolve_spellings(spellings, spark.sql(concepts), CdmSettings.parse({"location": "cdm", **settings}))

    def verdict(row):
        if row.fault:
            return row.fault.replace("no diagnosis or procedure code", "")
        return " ".join(f"{vocabulary}:{code}" for vocabulary, code in row.candidates)

    assert [(*cases[row.n][:3], verdict(row)) for row in sorted(resolved.collect(), key=lambda row: row.n)] == cases
