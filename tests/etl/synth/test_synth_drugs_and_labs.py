import pyarrow.parquet as pq
import pytest

from phevec.etl.synth import write_cdm
from phevec.etl.synth.drugs_and_labs import TABLET, TEST


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cdms")
    write_cdm(folder / "plain", persons=600)
    write_cdm(folder / "more", persons=600, drugs_and_labs=True)
    return folder


def test_no_other_row_changes(folder):
    for table in ("person", "condition_occurrence", "visit_occurrence"):
        assert pq.read_table(folder / "more" / table).equals(pq.read_table(folder / "plain" / table))


def test_glucose_is_high_from_before_diabetes_is_treated(folder):
    drugs, results = (pq.read_table(folder / "more" / name).to_pandas() for name in ("drug_exposure", "measurement"))
    treated = drugs[drugs["drug_concept_id"] == TABLET].groupby("person_id")["drug_exposure_start_date"].min()
    glucose = results[(results["measurement_concept_id"] == TEST) & (results["unit_concept_id"] == 8840)]
    own = glucose.join(treated, on="person_id", how="inner")
    days_before = (own["drug_exposure_start_date"] - own["measurement_date"]).map(lambda gap: gap.days)
    assert own["value_as_number"][days_before.between(1, 700)].mean() > 120
    assert glucose["value_as_number"][~glucose["person_id"].isin(treated.index)].median() == pytest.approx(100, abs=2)
