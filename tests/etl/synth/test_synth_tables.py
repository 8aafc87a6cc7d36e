"""The synthetic CDM is a valid CDM."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MALE, FEMALE = 8507, 8532


@pytest.mark.parametrize(
    ("table", "n_columns"),
    [
        ("person", 18),
        ("observation_period", 5),
        ("visit_occurrence", 17),
        ("condition_occurrence", 16),
        ("procedure_occurrence", 16),
        ("observation", 21),
        ("death", 7),
        ("care_site", 6),
        ("concept", 10),
        ("cdm_source", 11),
    ],
)
def test_a_table_has_the_columns_of_cdm_5_4_and_a_unique_key(synthetic_folder, table, n_columns):
    rows = pq.read_table(synthetic_folder / table)
    assert rows.num_columns == n_columns
    assert len(rows.column(0).unique()) == len(rows) > 0
    assert all(field.type == pa.date32() for field in rows.schema if field.name.endswith("_date"))


def test_the_source_says_that_it_is_synthetic(read_synthetic):
    assert read_synthetic("cdm_source").cdm_source_name.tolist() == ["phevec synthetic CDM"]


def test_follow_up_is_ten_to_twenty_years_unless_death_ends_it(synthetic_people):
    people = synthetic_people
    years, died = (people.end - people.start).dt.days / 365.25, people.death.notna()
    assert years[~died].between(10, 20).all()
    assert (people.end == people.death)[died].all()
    assert ((people.birth <= people.start) & (people.start < people.end)).all()
    assert people.end.max() == pd.Timestamp("2025-12-31")
    assert 0.05 < died.mean() < 0.2


def test_visits_lie_within_observation_and_never_overlap(read_synthetic, synthetic_people):
    visits = read_synthetic("visit_occurrence").join(synthetic_people[["start", "end"]], on="person_id")
    assert visits.visit_start_date.between(visits.start, visits.visit_end_date).all()
    assert (visits.visit_end_date <= visits.end).all()
    assert not (visits.visit_start_date <= visits.groupby("person_id").visit_end_date.shift()).any()
    assert set(visits.visit_concept_id) == {9201, 9202, 9203, 262}


def test_an_event_belongs_to_a_visit_of_its_person_and_day(read_synthetic, synthetic_events):
    visits = read_synthetic("visit_occurrence").set_index("visit_occurrence_id")
    own = visits[["person_id", "visit_start_date"]].loc[synthetic_events.visit_occurrence_id]
    assert (own.person_id.to_numpy() == synthetic_events.person_id).all()
    assert (own.visit_start_date.to_numpy() == synthetic_events.date).all()
    assert not synthetic_events.duplicated(["visit_occurrence_id", "concept_id"]).any()


def test_source_values_spell_their_concepts_with_or_without_the_dot(synthetic_events):
    codes = synthetic_events.drop_duplicates(["concept_id", "source_value"])
    dotted = codes.source_value == codes.concept_code
    assert (dotted | (codes.source_value == codes.concept_code.str.replace(".", ""))).all()
    assert not dotted.all()
    assert codes.concept_id.min() > 2_000_000_000


def test_icd10_replaces_icd9_in_october_2015(synthetic_events):
    dates = synthetic_events.groupby("vocabulary_id").date
    assert dates.max()["ICD9CM"] == pd.Timestamp("2015-09-30")
    assert dates.min()["ICD10CM"] == pd.Timestamp("2015-10-01")


def test_v_and_z_codes_are_observations(synthetic_events):
    codes = synthetic_events.drop_duplicates(["table", "concept_id"])
    assert set(codes.concept_code[codes.table == "observation"].str[0]) == {"V", "Z"}
    assert set(codes.vocabulary_id[codes.table == "procedure_occurrence"]) == {"CPT4", "HCPCS"}


def test_nobody_has_a_phecode_of_the_other_sex(synthetic_phecodes, synthetic_people):
    sexes = (
        synthetic_phecodes.person_id.map(synthetic_people.gender_concept_id).groupby(synthetic_phecodes.sex).unique()
    )
    assert list(sexes["Female"]) == [FEMALE]
    assert list(sexes["Male"]) == [MALE]


def test_the_vocabulary_has_a_long_tail(synthetic_events, synthetic_people, synthetic_truth):
    people_per_code = synthetic_events.groupby("concept_id").person_id.nunique()
    assert len(people_per_code) > 5000
    assert people_per_code.median() < 11 < 1000 < people_per_code.max()
    assert synthetic_truth["events"] == len(synthetic_events)
    assert 80 < len(synthetic_events) / len(synthetic_people) < 120


def test_everyone_has_a_level_of_deprivation(read_synthetic, synthetic_people):
    levels = read_synthetic("deprivation")
    assert levels.person_id.tolist() == synthetic_people.index.tolist()
    assert set(levels.deprivation) == {1, 2, 3, 4, 5}
