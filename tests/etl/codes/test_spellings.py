import pytest

from phevec.etl.build import row_outcomes
from phevec.etl.codes.concepts import Concept, OmopVocabulary
from phevec.etl.codes.spellings import Spelling, resolve_spellings
from phevec.etl.settings import CdmSettings

CONDITION, PROCEDURE = "condition_occurrence", "procedure_occurrence"
LOCAL, READ, WHO, GERMAN = 2_000_000_001, 7, 8, 9
INFARCTION, ASTHMA, ALZHEIMERS, UNNAMED = 11, 12, 13, 99
FEW_CONCEPTS = OmopVocabulary(
    {
        LOCAL: Concept("Local", "1"),
        READ: Concept("Read", "H33"),
        WHO: Concept("ICD10", "E11.9"),
        GERMAN: Concept("ICD10GM", "H36.0*"),
        INFARCTION: Concept("SNOMED", "MI", "condition", "Myocardial infarction"),
        ASTHMA: Concept("SNOMED", "ASTHMA", "condition", "Asthma"),
        ALZHEIMERS: Concept("SNOMED", "AD", "condition", "Alzheimer's disease"),
    }
)
WHOLE_ICD9 = OmopVocabulary(whole={"ICD9CM": {"4019"}})
AT_WHO_SITE = {"vocabularies": ["ICD10"]}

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
    (CONDITION, "V58.61", 0, "ICD9CM:V58.61"),
    (CONDITION, "V4352XA", 0, "ICD10CM:V43.52XA"),
    (CONDITION, "J1100", 0, "ICD10CM:J11.00"),
    (CONDITION, "I10X", 0, "ICD10CM:I10"),
    (CONDITION, "icd-9-cm: E850", 0, "ICD9CM:E850"),
    (CONDITION, "ICD10 E850", 0, "ICD10CM:E85.0"),
    (CONDITION, "H330.", 0, ""),
    (CONDITION, "44054006", 0, ""),
    (CONDITION, "Sinus rhythm", 0, "text, not a code"),
    (CONDITION, "LOCAL-0042", 0, ""),
    (CONDITION, "ICD9:250.00", WHO, "ICD10:E11.9"),
    (CONDITION, "", GERMAN, "ICD10:H36.0"),
    (CONDITION, "H33", READ, ""),
    (CONDITION, "250", LOCAL, ""),
    (CONDITION, "I48.91", LOCAL, "ICD10CM:I48.91"),
    (PROCEDURE, "ICD9:640", 0, "ICD9Proc:64.0"),
    (PROCEDURE, "0DTJ4ZZ", 0, "ICD10PCS:0DTJ4ZZ"),
    (PROCEDURE, "B2111ZZ", 0, "ICD10PCS:B2111ZZ"),
    (PROCEDURE, "BANDAGE", 0, ""),
    (PROCEDURE, "4249893", 0, ""),
    (PROCEDURE, "J1100", 0, "HCPCS:J1100"),
    (PROCEDURE, "99213-25", 0, "CPT4:99213"),
    (PROCEDURE, "3074F", 0, "CPT4:3074F"),
    (PROCEDURE, "Z1211", 0, "ICD10CM:Z12.11"),
    (PROCEDURE, "V2501", 0, "ambiguous vocabulary"),
    ("observation", "G0008", 0, "HCPCS:G0008"),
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


def verdicts(spellings, vocabulary=FEW_CONCEPTS, **settings):
    readings = resolve_spellings(spellings, vocabulary, CdmSettings.parse({"location": "cdm", **settings}))
    return [
        reading.fault or ", ".join(" ".join(map(":".join, event)) for event in reading.events)
        for reading in map(readings.get, spellings)
    ]


def column(values, table=CONDITION, standard=0, **more):
    """The codes that one column's values give, without their vocabularies."""
    pairs = [value if isinstance(value, tuple) else (value, standard) for value in values]
    found = verdicts([Spelling(table, value, 0, concept) for value, concept in pairs], **more)
    return [", ".join(event.partition(":")[2] or event for event in verdict.split(", ")) for verdict in found]


@pytest.mark.parametrize(
    ("cases", "vocabulary", "settings"),
    [
        (UNDECLARED, FEW_CONCEPTS, {}),
        (WHO_SITE, FEW_CONCEPTS, {**AT_WHO_SITE, "table_vocabularies": {"measurement": ["CPT4"]}}),
        (WHOLE_VOCABULARY, WHOLE_ICD9, {}),
    ],
    ids=["undeclared", "declared", "whole vocabulary"],
)
def test_what_a_spelling_alone_shows(cases, vocabulary, settings):
    found = [(*case[:3], *verdicts([Spelling(*case[:3])], vocabulary, **settings)) for case in cases]
    assert [(*case[:3], case[3].replace(row_outcomes.NO_CODE, "")) for case in found] == cases


IN_A_CELL = {
    "I48.91: atrial fibrillation": "I48.91",
    "Gout [M10.9]": "M10.9",
    "E785-Hyperlipidaemia": "E78.5",
    "I10 Essential hypertension": "I10",
    "428.0 CHF": "428.0",
    "Asthma - J45909": "J45.909",
    "I47.2 V tach": "I47.2",
    "E53.8 Deficiency of vitamin B12, 250 mg": "E53.8",
    "E11.9^Diabetes^I10": "E11.9",
    "K21.9 / I10 | E785": "K21.9, I10, E78.5",
    "4019;25000": "401.9, 250.00",
    "Gout (M10.9); Hypertension (I10)": "M10.9, I10",
    "E8809, 4019": "401.9, E880.9",
    "E11.3+H36.0*": "E11.3, H36.0",
    "†A17.0": "A17.0",
    "E11.3\ufffd": "E11.3",
    "E11.-": "E11",
    '="008.45"': "008.45",
    "250,01": "250.01",
    "41.11": "041.11",
    "ICD9:38.9": "038.9",
    "#4280": "428.0",
    "icd10cm_E119": "E11.9",
    "ICD-10-CM E11.9 Diabetes": "E11.9",
    "E850 (ICD-9-CM)": "E850",
    "DIAGNOSIS//ICD//9//4019": "401.9",
    "http://fhir.de/CodeSystem/bfarm/icd-10-gm|E11.90": "E11.90",
    "urn:oid:2.16.840.1.113883.6.90|E850": "E85.0",
    "Dx: I10": "I10",
    "I10:E11.9": "E11.9",
    "Hypertension I10": "I10",
    "E11.9 and I10": "E11.9, I10",
    "Z03.89 Suspected disease ruled out": "Z03.89",
    "T76.11XA Adult physical abuse, suspected": "T76.11XA",
    "C50.9 V, I10 G": "I10",
    "r/o I26.99": row_outcomes.UNCONFIRMED,
    "I26.99?": row_outcomes.UNCONFIRMED,
    "G35 (suspected multiple sclerosis)": row_outcomes.UNCONFIRMED,
    "I21.9 Z": row_outcomes.HISTORY,
    "Family history of diabetes (E11.9)": row_outcomes.HISTORY,
    **dict.fromkeys(
        ["#311", "A00-A09", "Fracture of T12", "100 mg", "OPCS4:K40.1", "Read: G30", "G30 - Myocardial infarction"],
        row_outcomes.NO_CODE,
    ),
}


def test_codes_are_found_among_words_labels_and_marks():
    assert {value: column([value])[0] for value in IN_A_CELL} == IN_A_CELL


def test_a_letter_after_a_code_is_a_mark_only_where_the_column_uses_germanys():
    unsure = row_outcomes.UNCONFIRMED
    assert column(["E11.90G", "G20.00V", "C61A", "M17.1RG"], **AT_WHO_SITE) == ["E11.90", unsure, unsure, "M17.1"]
    assert column(["E11.6A", "M72.0G", "E11.3C"], **AT_WHO_SITE) == ["E11.6A", "M72.0G", "E11.3C"]
    assert column(["E113 D", "H360 A", "I10XD", "DI109"], **AT_WHO_SITE) == ["E11.3", "H36.0", "I10", "I10.9"]


@pytest.mark.parametrize(
    ("table", "values"),
    [
        (CONDITION, ["H330", "G301", "C10E", "N05z", "XE0Uh", "E2003"]),
        (CONDITION, ["K86", "T90", "R74", "L03"]),
        (CONDITION, ["G301", "H330", "C10", "1371"]),
        (CONDITION, [str(number) for number in range(4000, 4400)]),
        (CONDITION, ["12", "57", "88", "1570"]),
        (PROCEDURE, ["K40.1", "W37.1", "C75.1", "Z94.2"]),
    ],
    ids=["Read", "ICPC", "a few headings", "local ids", "small ids", "OPCS-4"],
)
def test_strings_that_only_look_like_icd_take_their_standard_concept(table, values):
    assert column(values, table, standard=UNNAMED) == [str(UNNAMED)] * len(values)


def test_survey_items_are_counted_under_their_reason_unless_the_site_declares_them():
    items = ["Q10", "Q11", "A15", "Q12.1"]
    assert column(items, "observation") == [row_outcomes.UNPROVEN] * 4
    assert column(items, "observation", table_vocabularies={"observation": ["ICD10CM"]}) == items


def test_the_standard_concept_decides_between_strings_that_are_all_real_codes():
    assert column([("G301", INFARCTION), ("H330", ASTHMA)]) == ["MI", "ASTHMA"]
    assert column([("G30", ALZHEIMERS), ("J45", ASTHMA)]) == ["G30", "J45"]
    mapped = OmopVocabulary(standards_of=lambda code: {1})
    assert column([("G301", 1)], vocabulary=mapped) + column([("G301", 2)], vocabulary=mapped) == ["G30.1", "2"]


def test_codes_stay_among_text_item_numbers_and_another_type_of_record():
    text = ["Sinus rhythm", "1st AV block", "Paced", "225085", "225106", "88888", "99999"]
    assert column(["E119", "I10", *text])[:2] == ["E11.9", "I10"]
    assert column(["250.01", "401.9", "1570", *text])[:3] == ["250.01", "401.9", row_outcomes.UNPROVEN]
    assert column(["E11", "J45", "I50"]) == ["E11", "J45", "I50"]
    hospital = [Spelling(CONDITION, value, 0, UNNAMED, 32817) for value in ("G301", "I10X")]
    practice = [Spelling(CONDITION, value, 0, UNNAMED, 32840) for value in ("G301", "C10F", "14A")]
    assert verdicts([*hospital, *practice]) == ["ICD10CM:G30.1", "ICD10CM:I10", *[f"OMOP:{UNNAMED}"] * 3]


def test_zeros_are_restored_only_in_a_column_that_has_none():
    assert column(["88", "4019", "25000"]) == ["008.8", "401.9", "250.00"]
    assert column(["42", "38.9", "401.9"]) == ["042", "038.9", "401.9"]
    assert column(["88", "0389", "4019", "25000", "4280"])[0] == row_outcomes.NO_CODE
