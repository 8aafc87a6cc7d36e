import pytest
from hypothesis import given
from hypothesis import strategies as st

from phevec.code_spelling import local_name
from phevec.etl.build import row_outcomes
from phevec.etl.meds.concepts import ConceptIds, DatasetConcepts
from phevec.etl.meds.spelling import event_code, meaning_of, trait_code
from phevec.units import unit_name

CONDITION, PROCEDURE, DRUG, TEST = "condition_occurrence", "procedure_occurrence", "drug_exposure", "measurement"


def meaning(code, table=None, parents=(), has_number=False, is_static=False):
    return meaning_of(code, table, parents, has_number=has_number, is_static=is_static)


def read(code, known=None, **given):
    """The table, the source value, and the source and standard concepts by their codes."""
    concepts, found = DatasetConcepts(known or {}), meaning(code, **given)
    ids = concepts.ids_of(found, None)
    made_up = {
        row["concept_id"]: f"{row['vocabulary_id']}:{row['concept_code']}" for row in concepts.rows().to_pylist()
    }
    return found.role, found.value, *(made_up.get(id_, id_) for id_ in ids)


@pytest.mark.parametrize(
    ("code", "given", "expected"),
    [
        ("ICD10CM/E11.9", {}, (CONDITION, None, "ICD10CM:E11.9", None)),
        ("ICD9CM/V07.4", {"table": "procedure"}, (PROCEDURE, None, "ICD9CM:V07.4", None)),
        ("ICD10/E11.9", {"table": "condition"}, (CONDITION, None, "ICD10:E11.9", None)),
        ("ICD10/E11.9", {}, (CONDITION, "ICD10:E11.9", None, None)),
        ("DIAGNOSIS//ICD//10//E119", {}, (CONDITION, "ICD10:E119", None, None)),
        ("DIAGNOSIS//ICD//10//E119", {"parents": ["ICD10CM/E11"]}, (CONDITION, "ICD10:E119", None, None)),
        ("DIAGNOSIS//ICD10CM//E11.9", {}, (CONDITION, None, "ICD10CM:E11.9", None)),
        ("PROCEDURE//ICD//9//3893", {"parents": ["ICD9Proc/38.93"]}, (PROCEDURE, "ICD9:3893", "ICD9Proc:38.93", None)),
        ("HCPCS/99219", {"table": "hosp/hcpcsevents"}, (PROCEDURE, "HCPCS:99219", None, None)),
        ("SNOMED/44054006", {}, (CONDITION, None, None, "SNOMED:44054006")),
        ("SNOMED/44054006", {"table": "observation"}, ("observation", None, None, None)),
        ("DX_OWN/17", {"parents": ["ICD10CM/E11.9"]}, (CONDITION, None, "ICD10CM:E11.9", None)),
        ("DX_OWN/17", {"table": "condition"}, (CONDITION, None, None, "DX_OWN:17")),
        ("TRANSFER_TO//ED", {}, ("observation", None, None, "MEDS:TRANSFER_TO//ED")),
        ("HR", {"has_number": True}, (TEST, "HR", None, None)),
        ("LOINC/2345-7", {}, (TEST, "LOINC/2345-7", None, None)),
        ("LAB//50912//mg/dL", {}, (TEST, "50912", None, None)),
        ("LAB//RESULT//50912//UNK", {}, (TEST, "50912", None, None)),
        ("MEDICATION//START//Heparin//UNK", {}, (DRUG, "Heparin", None, None)),
        ("MEDICATION//Heparin//Administered", {}, (DRUG, "Heparin", None, None)),
        ("MEDICATION//Heparin//Not Given", {}, (row_outcomes.NO_EVENT, None, None, None)),
        ("MEDICATION//Heparin//Stopped", {}, (row_outcomes.NO_EVENT, None, None, None)),
        ("MEDICATION//STOP//Heparin", {}, (row_outcomes.NO_EVENT, None, None, None)),
        ("LOINC/11506-3", {"table": "note"}, (row_outcomes.NO_EVENT, None, None, None)),
        ("EYE_COLOR//BROWN", {"is_static": True}, (row_outcomes.STATIC, None, None, None)),
        ("MEDS_DEATH//CARDIAC", {}, ("death", None, None, None)),
        ("Race/3", {"table": "person"}, ("race_concept_id", None, None, 8516)),
        ("RACE//3", {}, (row_outcomes.UNKNOWN_TRAIT, None, None, None)),
        ("RACE//HISPANIC/LATINO - CUBAN", {}, ("ethnicity_concept_id", None, None, 38003563)),
        ("Ethnicity/Not Hispanic", {"table": "person"}, ("ethnicity_concept_id", None, None, 38003564)),
        ("BABY_SEX//M", {"is_static": True}, (row_outcomes.STATIC, None, None, None)),
    ],
)
def test_a_code_is_read_as_its_etl_means_it(code, given, expected):
    assert read(code, **given) == expected


def test_a_vocabulary_gives_a_code_or_its_parent_the_concepts_of_a_cdm():
    known = {
        "NDC/1": ConceptIds(45, 1503297),
        "LOINC/2160-0": ConceptIds(3016723),
        "ICD10CM/E11.9": ConceptIds(35, 201826),
    }
    assert read("NDC/1", known) == (DRUG, "NDC/1", None, 1503297)
    assert read("LAB//50912//mg/dL", known, parents=["LOINC/2160-0"]) == (TEST, "50912", None, 3016723)
    assert read("ICD10CM/E11.9", known) == (CONDITION, None, 35, 201826)


NAMES = st.sampled_from(["omop/", "loinc/", "icd10cm/", "start", "unk", "a", "1", "/", "//", " ", "%2F", ":", "not "])


@given(st.lists(NAMES, min_size=1, max_size=5), st.sampled_from([None, "8840", "8647", "9999", "/hpf", "a//b"]))
def test_any_name_and_unit_of_a_site_s_own_come_back(parts, unit):
    if name := local_name("".join(parts)):
        test, drug = (event_code(vocabulary, f"local/{name}", unit) for vocabulary in ("LAB", "DRUG"))
        assert read(test, table=TEST) == (TEST, name, None, None)
        assert read(drug, table=DRUG) == (DRUG, name, None, None)
        assert unit_name(meaning(test, TEST).unit or "") == unit


def test_every_race_and_ethnicity_comes_back():
    from phevec.etl.build.people import _ETHNICITIES, _RACES

    for trait, names in (("race", _RACES), ("ethnicity", _ETHNICITIES)):
        for concept_id, name in {**names, 38003598: "38003598"}.items():
            if name != "unknown":
                assert read(trait_code(trait, name)) == (f"{trait}_concept_id", None, None, concept_id)
