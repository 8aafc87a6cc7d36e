import pyarrow as pa

from phevec.etl.build.code_names import code_names, name_of
from phevec.etl.build.staging import names_in_use
from phevec.etl.codes.spellings import Spelling
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.reader import open_cdm
from phevec.warehouse.database import connect
from tests.etl.cdms import write_tables

CONCEPTS = """
    concept_id,concept_name,domain_id,vocabulary_id,concept_code
    1,The site's name,Condition,icd10cm,I10
    2,Asthma,Condition,SNOMED,195967001
    3,Appendectomy,Procedure,SNOMED,80146002
    4,Metformin,Drug,RxNorm,6809
    5,Glucose,Measurement,LOINC,2345-7
    6,Trace,Meas Value,SNOMED,260405006
    7,Office visit,Procedure,CPT4,99213
    8840,milligram per deciliter,Unit,UCUM,mg/dL
    8,ICD9CM 250,Condition,ICD9CM,250
"""
EXPECTED = {
    ("ICD10CM", "I10"): ("The site's name", True),
    ("ICD10CM", "I21.9"): ("Acute myocardial infarction, unspecified", True),
    ("ICD10CM", "E66.811"): ("Obesity, class 1", True),
    ("ICD10", "M54.56"): ("Low back pain", True),
    ("ICD9CM", "250"): ("Diabetes mellitus", True),
    ("ICD9Proc", "47.01"): ("Laparoscopic appendectomy", False),
    ("ICD10PCS", "0DTJ4ZZ"): ("Resection of Appendix, Percutaneous Endoscopic Approach", False),
    ("CPT4", "99213"): ("Office visit", False),
    ("SNOMED", "195967001"): ("Asthma", True),
    ("SNOMED", "80146002"): ("Appendectomy", False),
    ("OMOP", "30"): (None, True),
    ("OMOP", "31"): (None, False),
    ("LAB", "32.LOW"): ("HDL: low", False),
    ("UNIT", "8840"): ("milligram per deciliter", False),
    ("DRUG", "4"): ("Metformin", False),
    ("DRUG", "local/aspirin"): ("aspirin", False),
    ("LAB", "5.HIGH"): ("Glucose: high", False),
    ("LAB", "local/urine protein.6"): ("urine protein: Trace", False),
}


def test_every_kind_of_code_has_its_own_name_for_as_long_as_an_event_has_it(spark, tmp_path):
    write_tables(
        tmp_path,
        person="person_id,year_of_birth\n1,1950\n",
        condition_occurrence="person_id,condition_start_date,condition_source_value\n1,2020-01-01,I10\n",
        concept=CONCEPTS,
    )
    spellings = [
        (Spelling("condition_occurrence", "G30"), ("OMOP", "30")),
        (Spelling("procedure_occurrence", "K401"), ("OMOP", "31")),
        (Spelling("measurement", "HDL"), ("LAB", "32.LOW")),
        (Spelling("measurement", "GLU"), ("LAB", "5.HIGH")),
    ]
    with open_cdm(spark, CdmSettings.parse({"location": str(tmp_path)})) as cdm:
        names = code_names(cdm, EXPECTED, spellings)
    found = {(row["vocabulary_id"], row["code"]): (row["name"], row["is_diagnosis"]) for row in names.to_pylist()}
    assert {code: found[code] for code in EXPECTED} == EXPECTED
    assert (found["ICD10CM", "I21"][0], found["LAB", "5"][0]) == ("Acute myocardial infarction", "Glucose")

    with connect(None) as db:
        left = names_in_use(db, db.keep(names), db.keep(pa.table({"vocabulary_id": ["ICD10CM"], "code": ["I21.9"]})))
        assert sorted(left.select("code").fetchall()) == [("I21",), ("I21.9",)]


def test_an_icd9_heading_without_a_title_goes_by_the_codes_under_it():
    assert name_of("ICD9CM:V22").startswith("Heading of: Supervision of normal first pregnancy; ")
    assert name_of("ICD9Proc:47").startswith("Heading of: Laparoscopic appendectomy; Other appendectomy")
