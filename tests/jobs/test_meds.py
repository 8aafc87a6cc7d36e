"""MEDS in and out, through the commands."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import phevec
from phevec.errors import InputError, NotReady, SettingsError
from tests.etl.meds.datasets import valid_rows, write_shard, write_table
from tests.published import manifest, published

pytestmark = pytest.mark.slow

STAY = [
    (1, None, "GENDER//F"),
    (1, None, "EYE_COLOR//BROWN"),
    (1, "2100-01-01", "MEDS_BIRTH"),
    (1, "2150-03-01 22:00", "ED_REGISTRATION"),
    (1, "2150-03-02 01:00", "ED_OUT"),
    (1, "2150-03-02 01:00", "HOSPITAL_ADMISSION//EW EMER.//EMERGENCY ROOM", None, 7),
    (1, "2150-03-02 01:00", "RACE//WHITE - RUSSIAN", None, 7),
    (1, "2150-03-02 02:00", "LAB//SPECIMEN_COLLECTED//50912//STAT", None, 7),
    (1, "2150-03-02 03:00", "LAB//RESULT//50912//mg/dL", 5.4, 7),
    (1, "2150-03-02 04:00", "LAB//51000//UNK", None, 7, "Positive"),
    (1, "2150-03-03 09:00", "MEDICATION//Heparin//Administered", None, 7),
    (1, "2150-03-03 19:00", "MEDICATION//START//Heparin", None, 7),
    (1, "2150-03-04 10:00", "TRANSFER_TO//transfer//Medicine", None, 7),
    (1, "2150-03-09 23:30", "DIAGNOSIS//ICD//10//E119", None, 7),
    (1, "2150-03-09 23:30", "PROCEDURE//ICD//9//3893", None, 7),
    (1, "2150-03-09 23:30", "HOSPITAL_DISCHARGE//DIED", None, 7),
    (1, "2150-03-09 23:30", "MEDS_DEATH"),
]
OLD_FORM = [
    (-2, "2090-05-06", "MEDS_BIRTH"),
    (-2, "2149-12-30", "DISCHARGE"),
    (-2, "2150-01-01 08:00", "ADMISSION//CARDIAC"),
    (-2, "2150-01-05 10:00", "DIAGNOSIS//ICD//9//E8809"),
    (-2, "2150-01-05 10:00", "DISCHARGE"),
    (-2, "2150-01-05 18:00", "ADMISSION//CARDIAC"),
    (-2, "2150-01-09 10:00", "DISCHARGE"),
    (-2, "2150-01-09 11:00", None),
    (3, "2150-01-09", "ICD10CM/I10"),
]


def listed(site, table, *columns):
    return [tuple(map(str, row)) for row in published(site, table)[list(columns)].values]


def n_audited(built):
    return sum(n_rows for counts in built.findings.audit.values() for n_rows in counts.values())


def test_mimic_s_spelling_gives_people_stays_and_events_and_every_row_is_counted(spark, tmp_path):
    write_shard(tmp_path / "data/held_out/a/0.parquet", STAY, "hadm_id", "text_value")
    write_shard(tmp_path / "data/tuning/0.parquet", OLD_FORM, subject="patient_id", unit="ns")
    (tmp_path / "data/tuning/0.parquet.lock").touch()
    described = {
        "code": ["LAB//RESULT//50912//mg/dL"],
        "description": ["Creatinine"],
        "parent_codes": [["LOINC/2160-0"]],
    }
    write_table(tmp_path / "metadata/codes.parquet", **described)
    site = phevec.init(tmp_path, cdm=tmp_path)
    built = phevec.build(site)

    assert listed(site, "person", "person_id", "sex", "race", "birth_date", "death_date", "split") == [
        ("-2", "unknown", "unknown", "2090-05-06", "None", "validation"),
        ("1", "female", "White", "2100-01-01", "2150-03-09", "test"),
    ]
    assert listed(site, "visit", "start_date", "end_date", "kind") == [
        ("2150-01-01", "2150-01-05", "inpatient"),
        ("2150-01-05", "2150-01-09", "inpatient"),
        ("2150-03-01", "2150-03-02", "emergency"),
        ("2150-03-02", "2150-03-09", "emergency-inpatient"),
    ]
    assert listed(site, "code_event", "event_date", "vocabulary_id", "code", "value", "unit") == [
        ("2150-01-05", "ICD9CM", "E880.9", "nan", "None"),
        ("2150-03-02", "LAB", "local/50912", "5.4", "8840"),
        ("2150-03-02", "LAB", "local/51000.POSITIVE", "nan", "None"),
        ("2150-03-03", "DRUG", "local/heparin", "nan", "None"),
        ("2150-03-04", "MEDS", "TRANSFER_TO//TRANSFER//MEDICINE", "nan", "None"),
        ("2150-03-09", "ICD10CM", "E11.9", "nan", "None"),
        ("2150-03-09", "ICD9Proc", "38.93", "nan", "None"),
    ]
    assert ("local/50912", "Creatinine") in listed(site, "code_name", "code", "name")
    assert n_audited(built) == len(STAY) + len(OLD_FORM)
    assert built.findings.audit["condition_occurrence"] == {"kept": 2, "unknown person": 1}
    assert built.findings.audit["other_meds_rows"] == {
        "joined to a person, visit or period": 6,
        "ends what never started": 1,
        "no code": 1,
        "not a kind of event that is read": 1,
        "without a time, and no trait": 1,
    }
    checked = phevec.check(site)
    assert checked.findings.audit == built.findings.audit
    assert "own splits decide" in " ".join(str(checked).split())


def test_listed_people_keep_their_split_and_a_model_is_refused_under_another_list(spark, tmp_path):
    people, codes = range(200), ["E11.9", "I10", "J45.909", "K21.9", "M54.5"]
    own = [
        [
            (person, "1950-01-01", "MEDS_BIRTH"),
            *((person, "2020-01-01", f"ICD10CM/{code}") for n, code in enumerate(codes) if (person + 1) >> n & 1),
            (person, "2020-02-01", "HR", 70 if person < 100 else 700),
        ]
        for person in people
    ]
    write_shard(tmp_path / "meds/data/0.parquet", [row for rows in own for row in rows])
    splits = tmp_path / "meds/metadata/subject_splits.parquet"
    write_table(splits, subject_id=[*people, 0], split=[*["train"] * 100, *["held_out", "external"] * 50, "held_out"])
    settings = {"method": "counts", "refresh.max_drift": 1, "refresh.max_unknown_increase": 1}
    site = phevec.init(tmp_path / "site", cdm=tmp_path / "meds", overrides=settings)
    for job in (phevec.build, phevec.train, phevec.embed):
        job(site)
    split = published(site, "person")["split"]
    assert set(split[100:]) == {split[0]} == {"test"}
    # The list has no tuning people, so some of its training people validate.
    assert set(split[1:100]) == {"train", "validation"}
    assert listed(site, "measurement_range", "high") == [("70.0",)]
    assert phevec.refresh(site).built is None
    assert not phevec.status(site).notes

    write_table(splits, subject_id=people, split=[*["held_out"] * 100, *["train"] * 100])
    with pytest.raises(InputError, match="other subject_splits"):
        phevec.refresh(site)


@pytest.fixture(scope="module")
def round_trip(spark, tmp_path_factory):
    """A site with `timeline` and a study, its export, and a site built from that with the same models."""
    folder = tmp_path_factory.mktemp("round-trip")
    settings = {"preset": "demo", "methods.timeline.steps": 20, "mlflow.folder": str(folder / "mlflow")}
    settings |= {"evaluate.min_train_cases": 5, "evaluate.min_test_cases": 5, "evaluate.resamples": 50}
    cdm = phevec.synth(folder / "cdm", persons=1200, drugs_and_labs=True)
    site = phevec.init(folder / "one", cdm=cdm, overrides=settings)
    phevec.build(site)
    phevec.train(site)
    stays = """SELECT person_id AS subject_id, min(start_date) AS cohort_start_date FROM visit
        WHERE kind <> 'outpatient' GROUP BY person_id"""
    phevec.cohort(site, 1, stays, encode=False)
    phevec.study(site, "back", target=1, outcomes=["emergency-visit"], days=[730], models=["counts"])
    phevec.export_meds(site, folder / "meds")
    again = phevec.init(folder / "two", cdm=folder / "meds", overrides=settings)
    return site, folder / "meds", again, phevec.build(again)


def test_out_and_back_in_gives_the_same_tables_and_vectors(round_trip):
    site, folder, again, built = round_trip
    assert n_audited(built) == len(valid_rows(folder))
    for table in ("person", "visit", "observation_period", "code_event", "person_phecode"):
        pd.testing.assert_frame_equal(published(again, table), published(site, table), rtol=1e-7)
    assert (manifest(again).build.split, manifest(again).build.synthetic) == (manifest(site).build.split, True)

    events, visits = published(site, "code_event"), published(site, "visit")
    assert events["unit"].notna().any()
    stays = visits[visits["end_date"] > visits["start_date"]]
    days = [*stays[["person_id", "start_date"]].values[:200], *events[["person_id", "event_date"]].values[::200]]
    one, other = (np.stack(phevec.encode(each, days)["embedding"].dropna()) for each in (site, again))
    assert len(one) > 200
    np.testing.assert_array_equal(one, other)


def test_a_label_says_whether_the_outcome_came_and_a_censored_entry_has_none(round_trip):
    site, folder, *_ = round_trip
    labels = pd.read_parquet(folder / "labels/back/emergency-visit_730d").set_index("subject_id")
    entry = published(site, "cohort").set_index("subject_id")["cohort_start_date"].astype("datetime64[s]")

    def days_after(rows, column):
        return (rows.set_index("person_id")[column].astype("datetime64[s]") - entry).dropna().dt.days

    visits = days_after(published(site, "visit").query("kind.str.startswith('emergency')"), "start_date")
    cases = set(visits[visits.between(1, 730)].index)
    followed = days_after(published(site, "observation_period"), "end_date").groupby(level=0).max() >= 730
    died = days_after(published(site, "person"), "death_date").index
    censored = set(followed[~followed].index) - cases - set(died)
    assert censored
    assert censored.isdisjoint(labels.index)
    assert set(labels.index[labels["boolean_value"]]) == cases & set(labels.index)
    assert 0 < labels["boolean_value"].mean() < 1
    assert (labels["prediction_time"] - entry[labels.index] == pd.Timedelta("23:59:59")).all()


def test_an_export_replaces_only_an_export_and_never_the_site_s_source(round_trip, tmp_path):
    site, folder, again, _ = round_trip
    with pytest.raises(SettingsError, match="which this site reads"):
        phevec.export_meds(again, folder)
    copy = shutil.copytree(folder, tmp_path / "copy")
    with pytest.raises(NotReady, match=r"no study called other \(found: back\)"):
        phevec.export_meds(site, copy, studies=["other"])
    assert "patient data" in str(phevec.export_meds(again, copy))
    assert not (copy / "labels").exists()
    columns = ["subject_id", "time", "code", "numeric_value", "phevec_date"]
    assert valid_rows(copy)[columns].equals(valid_rows(folder)[columns])
    (copy / "data/notes.txt").touch()
    with pytest.raises(SettingsError, match="holds other files"):
        phevec.export_meds(again, copy)
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


@pytest.fixture
def by_meds_etl(spark, public_data, tmp_path):
    """Gives a public CDM's site, that of what the real meds_etl makes of it, and the notes of the latter's build."""
    if not (program := os.environ.get("PHEVEC_TEST_MEDS_ETL")):
        pytest.skip("PHEVEC_TEST_MEDS_ETL does not name the program meds_etl_omop")

    def sites(name, **settings):
        cdm = shutil.copytree(public_data / name, tmp_path / "cdm", copy_function=shutil.copyfile)
        cdm.chmod(0o755)
        # meds_etl needs CDM 5.4's name, and prefers a datetime to a date even where it is 1900-01-01, as in SynPUF.
        for table, old, new in (
            ("visit_occurrence", "discharge_to", "discharged_to"),
            ("device_exposure", "_datetime", "_x"),
        ):
            (cdm / f"{table}.csv").write_text((cdm / f"{table}.csv").read_text().replace(old, new))
        subprocess.run([program, cdm, tmp_path / "meds", "--num_shards", "2"], check=True, capture_output=True)
        direct = phevec.init(tmp_path / "direct", cdm=cdm)
        through = phevec.init(tmp_path / "through", cdm=tmp_path / "meds", overrides=settings)
        phevec.build(direct)
        built = phevec.build(through)
        assert n_audited(built) == len(pd.read_parquet(tmp_path / "meds/data"))
        return direct, through, " ".join(built.findings.notes)

    return sites


def events_of(site, *vocabularies):
    return {
        row
        for row in listed(site, "code_event", "vocabulary_id", "person_id", "event_date", "code")
        if row[0] in vocabularies
    }


def test_synpuf_through_meds_etl_has_the_people_stays_and_codes_of_its_cdm(by_meds_etl, tmp_path):
    direct, through, notes = by_meds_etl("synpuf50", **{"cdm.vocabulary": str(tmp_path / "cdm")})
    assert ("No code has a phecode" in notes, "No row gives a sex" in notes) == (False, False)
    for table in ("person", "person_phecode"):
        pd.testing.assert_frame_equal(published(through, table), published(direct, table))
    billed = ("ICD9CM", "ICD9Proc", "CPT4", "HCPCS")
    assert events_of(through, *billed) == events_of(direct, *billed)
    # meds_etl drops a visit without a concept.
    known = [row for row in listed(direct, "visit", "person_id", "start_date", "kind") if row[-1] != "other"]
    assert listed(through, "visit", "person_id", "start_date", "kind") == known


def test_mimic_through_meds_etl_has_the_people_and_stays_of_its_cdm(by_meds_etl):
    direct, through, notes = by_meds_etl("mimic4_demo")
    # Its CONCEPT table has neither, so meds_etl drops them.
    assert ("No code has a phecode" in notes, "No row gives a sex" in notes) == (True, True)
    columns = ("person_id", "year_of_birth", "death_date", "split")
    assert listed(through, "person", *columns) == listed(direct, "person", *columns)
    stays = [
        published(site, "visit").query("kind.str.endswith('inpatient') and end_date > start_date")
        for site in (direct, through)
    ]
    one, other = (set(rows[["person_id", "start_date", "end_date"]].itertuples(index=False)) for rows in stays)
    assert one <= other
