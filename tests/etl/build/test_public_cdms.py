"""Every public CDM, with default settings, against counts and phecodes worked out here with pandas."""

from functools import cache

import pandas as pd
import pytest

import phevec
from phevec.etl.build.tolerances import plausibility, require_usable_rows
from phevec.etl.settings import CheckSettings
from tests.etl.cdms import extracted, phecode_map, rows

NAMES = ["allofus_fixture", "meps_a", "meps_b", "mimic4_demo", "nhds", "synpuf50", "synthea1k"]
NOT_AUDITED = ("care_site", "cdm_source", "concept", "condition_era", "location", "vocabulary", "license", "terms")


@pytest.fixture(scope="module")
def cdm(spark, public_data):
    return cache(lambda name: extracted(spark, public_data / name, phecodes=name == "nhds"))


def row_counts(folder):
    files = [file for file in folder.iterdir() if not file.stem.lower().startswith(NOT_AUDITED)]
    return {
        f.stem.lower(): len(pd.read_parquet(f) if f.suffix == ".parquet" else pd.read_csv(f, dtype=str)) for f in files
    }


@pytest.mark.parametrize("name", NAMES)
def test_it_is_within_the_tolerances_and_its_audit_sums_to_its_rows(cdm, public_data, name):
    audit = cdm(name).audit
    require_usable_rows(audit)
    assert [found.explanation for found in plausibility(audit, CheckSettings()) if not found.holds(audit)] == []
    assert {table: sum(counts.values()) for table, counts in audit.items()} == row_counts(public_data / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_builds(spark, public_data, tmp_path, name):
    audit = phevec.build(phevec.init(tmp_path, cdm=public_data / name)).findings.audit
    assert {table: sum(counts.values()) for table, counts in audit.items()} == row_counts(public_data / name)


def test_in_nhds_every_diagnosis_is_icd9_and_no_procedure_is(cdm):
    audit = cdm("nhds").audit
    conditions, procedures = audit["condition_occurrence"], audit["procedure_occurrence"]
    assert conditions["kept"] + conditions["duplicate"] == 988_521
    by_vocabulary = rows(cdm("nhds").events.group_by("vocabulary_id").aggregate([([], "count_all")]))
    assert by_vocabulary == [("ICD9CM", conditions["kept"]), ("ICD9Proc", procedures["kept"])]


def test_phecodes_in_nhds_equal_an_independent_computation_from_its_diagnoses_alone(cdm, public_data):
    icd9 = phecode_map(is_whole=True).links.to_pandas().query("vocabulary_id == 'ICD9CM'")
    links = pd.DataFrame({"condition_source_value": icd9.code.str.replace(".", ""), "phecode": icd9.phecode})
    expected = (
        pd.read_parquet(public_data / "nhds" / "condition_occurrence.parquet")
        .astype({"condition_start_date": "datetime64[s]"})
        .merge(links)
        .groupby(["person_id", "phecode"], as_index=False)
        .condition_start_date.agg(first_date="min", n_dates="nunique")
    )
    found = cdm("nhds").person_phecodes.to_pandas(date_as_object=False).astype(expected.dtypes)
    pd.testing.assert_frame_equal(found.sort_values(["person_id", "phecode"], ignore_index=True), expected)


def test_in_mimic_97_percent_of_icd_rows_resolve_and_to_the_right_revision(cdm, public_data):
    source = pd.read_csv(
        public_data / "mimic4_demo" / "condition_occurrence.csv", dtype={"condition_source_value": str}
    )
    icd = source[source.condition_source_concept_id < 2_000_000_000]
    # The build cannot look these concepts up, but OMOP numbers ICD-9-CM's in one block.
    is_icd9 = icd.condition_source_concept_id.between(44_819_000, 44_838_000)
    truth = zip(
        icd.person_id,
        icd.condition_start_date,
        is_icd9.map({True: "ICD9CM", False: "ICD10CM"}),
        icd.condition_source_value.str.strip(),
        strict=True,
    )
    found = {(*row[:3], row[3].replace(".", "")) for row in rows(cdm("mimic4_demo").events)}
    resolved = sum(row in found for row in truth)
    assert len(icd) == 3833
    assert resolved >= 0.97 * len(icd)
