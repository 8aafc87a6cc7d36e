"""Change a synthetic CDM in place, as a site's nightly load would."""

import shutil
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

PLANTED_ID = 918273645546372819
PLANTED_CODE = "A22.1"
PLANTED_TEXT = "MRS SMITH OF WARD 9"
PLANTED_DATE = date(2018, 3, 17)
PERSON_TABLES = (
    "person",
    "observation_period",
    "visit_occurrence",
    "condition_occurrence",
    "procedure_occurrence",
    "observation",
    "death",
    "deprivation",
)


def read(cdm, table):
    return pq.read_table(cdm / table)


def write(cdm, table, rows):
    shutil.rmtree(cdm / table)
    (cdm / table).mkdir()
    pq.write_table(rows, cdm / table / "part-00000.parquet")


def append(cdm, table, rows):
    existing = read(cdm, table)
    schema = pa.schema(field.with_nullable(True) for field in existing.schema)
    write(cdm, table, pa.concat_tables([existing.cast(schema), pa.Table.from_pylist(rows, schema)]))


def condition(person_id, day, code):
    return {"person_id": person_id, "condition_start_date": day, "condition_source_value": code}


def diagnose(cdm, code, day=date(2025, 6, 1), every=6):
    """Give many people a code in the last year, so that a tiny site has enough new cases."""
    periods = read(cdm, "observation_period").to_pandas()
    observed = periods[
        periods["observation_period_start_date"].le(day) & periods["observation_period_end_date"].ge(day)
    ]
    append(cdm, "condition_occurrence", [condition(one, day, code) for one in observed["person_id"][::every]])


def remove_people(cdm, person_ids):
    for table in PERSON_TABLES:
        write(cdm, table, read(cdm, table).filter(~pc.field("person_id").isin(list(person_ids))))


def plant(cdm):
    """One person whose id, rare code, free text and date can be searched for."""
    append(cdm, "person", [{"person_id": PLANTED_ID, "year_of_birth": 1950, "gender_concept_id": 8532}])
    period = {"observation_period_start_date": date(2015, 1, 1), "observation_period_end_date": date(2025, 12, 31)}
    append(cdm, "observation_period", [{"person_id": PLANTED_ID, **period}])
    codes = (f"ICD10CM:{PLANTED_CODE}", "ICD10CM:I10", PLANTED_TEXT)
    append(cdm, "condition_occurrence", [condition(PLANTED_ID, PLANTED_DATE, code) for code in codes])
