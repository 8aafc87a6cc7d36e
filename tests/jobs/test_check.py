import pytest

import phevec
from phevec.etl.build.findings import CdmFindings
from phevec.etl.build.sample_check import SAMPLE_ROWS, Checked
from phevec.jobs.check import check
from tests.etl.cdms import SMALLEST, write_tables

HEADER = "person_id,condition_start_date,condition_source_value\n"


def checked(folder, conditions, **tables):
    write_tables(folder / "cdm", person=SMALLEST["person"], condition_occurrence=HEADER + conditions, **tables)
    return check(phevec.init(folder, cdm=folder / "cdm"))


def test_a_sound_cdm_is_described_from_its_first_rows_and_nothing_is_written(spark, tmp_path):
    who_codes = "".join(f"1,2020-01-15,K{n // 10}.{n % 10}\n" for n in range(250, 290))
    result = checked(tmp_path, who_codes * 600, cdm_source="cdm_source_name,cdm_version\nOurs,v5.4\n")
    text = " ".join(str(result).split())
    assert result.ok
    assert (result.cdm_version, result.usable_share) == ("5.4", 1)
    assert sum(result.findings.audit["condition_occurrence"].values()) == SAMPLE_ROWS
    for shown in ("Found: person, condition_occurrence", "first 20,000 rows", "look like WHO's", "Nothing to fix"):
        assert shown in text
    assert not (tmp_path / "warehouse").exists()


def test_what_would_stop_a_build_is_listed_with_its_remedy(spark, tmp_path):
    result = checked(
        tmp_path, "1,2020-01-15,I10\n" * 40 + "987654,2020-01-15,I10\n" * 30 + "1,2020-01-15,Jo Bloggs 1950\n" * 30
    )
    text = " ".join(str(result).split())
    assert not result.ok
    assert result.usable_share == pytest.approx(0.4)
    assert "30 of 100 rows are broken (unknown person: 30)" in text
    assert "30 of 100 rows have no usable code" in text
    assert "To look at: condition_occurrence: 60.0% of rows are left out" in text
    assert "987654" not in text
    assert "bloggs" not in text.lower()


def test_a_table_that_is_mostly_lost_is_never_nothing_to_fix():
    losses = ("drug_exposure: 75.0% of rows are left out.",)
    text = str(Checked("5.4", ("person",), CdmFindings({}, (), {}, ()), (), 11, losses))
    assert "To look at: drug_exposure: 75.0%" in text
    assert "Nothing to fix" not in text


def test_a_cdm_without_a_usable_event_is_still_described(spark, tmp_path):
    result = checked(tmp_path, "1,soon,I10\n")
    assert (result.ok, result.usable_share) == (False, 0)
    assert "To fix: The CDM has no usable event" in str(result)
