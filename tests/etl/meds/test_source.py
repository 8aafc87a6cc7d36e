import pytest

from phevec.errors import InputError
from phevec.etl.settings import EtlSettings
from phevec.etl.sources import tables
from phevec.etl.sources.stamp import source_stamp
from tests.etl.cdms import SMALLEST, read, write_tables
from tests.etl.meds.datasets import write_shard, write_table

BORN = (1, "1950-01-01", "MEDS_BIRTH")
DIAGNOSIS = (1, "2020-01-01", "ICD10CM/I10")


def stamp_of(folder):
    return source_stamp(EtlSettings.parse({"cdm": {"location": str(folder)}}))


@pytest.mark.parametrize("changed", ["data/a/b/0.parquet", "metadata/codes.parquet", "metadata/subject_splits.parquet"])
def test_the_stamp_follows_what_a_build_reads_and_nothing_else(tmp_path, changed):
    write_shard(tmp_path / "data/a/0.parquet", [BORN])
    before = stamp_of(tmp_path)
    write_table(tmp_path / "labels/0.parquet", subject_id=[1])
    assert stamp_of(tmp_path) == before is not None
    write_table(tmp_path / changed, subject_id=[1])
    assert stamp_of(tmp_path) != before


def test_a_cdm_in_a_folder_called_data_is_no_meds(spark, tmp_path):
    write_tables(tmp_path / "data", **SMALLEST)
    write_table(tmp_path / "data/death.parquet", person_id=[1], death_date=["2021-01-01"])
    assert read(spark, tmp_path, tables.PERSON, "year_of_birth") == [(1950,)]


def test_a_dataset_without_births_or_codes_is_refused_with_the_cause(spark, tmp_path):
    write_shard(tmp_path / "data/0.parquet", [DIAGNOSIS])
    with pytest.raises(InputError, match="no row with the code MEDS_BIRTH"):
        read(spark, tmp_path, tables.PERSON)
    write_table(tmp_path / "data/0.parquet", patient_id=[1], events=[[1]])
    with pytest.raises(InputError, match="MEDS data has no column time, and no column code"):
        read(spark, tmp_path, tables.PERSON)


def test_a_stay_of_one_day_ends_on_that_day_and_a_readmission_does_not(spark, tmp_path):
    stays = [
        ("2010-01-01", "2010-01-01"),
        ("2015-01-01", "2015-01-01"),
        ("2016-01-01", "2016-01-05"),
        ("2016-01-05", "2016-01-09"),
    ]
    rows = [(1, day, code) for stay in stays for day, code in zip(stay, ("ADMISSION", "DISCHARGE"), strict=True)]
    write_shard(tmp_path / "data/0.parquet", [BORN, DIAGNOSIS, *rows])
    assert read(spark, tmp_path, tables.VISIT, "date", "end_date") == stays
