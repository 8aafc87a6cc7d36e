import shutil
from datetime import date

import pytest

import phevec
from phevec.errors import InputError, ValidationFailed
from phevec.jobs.build import build
from phevec.jobs.site import load_site
from phevec.warehouse.store import Warehouse
from tests.etl.cdms import rows, write_tables

RARE = 987654321
HEADER = "person_id,condition_start_date,condition_source_value\n"
# Twelve women have a check-up, which has no phecode, and type 2 diabetes twice. One man has what else the tests need.
COMMON = "".join(f"{n},2020-01-08,Z00.00\n{n},2020-01-08,E119\n{n},2021-01-01,E11.9\n" for n in range(12))
TABLES = {
    "person": "person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth\n"
    + "".join(f"{n},8532,2020,1,1\n" for n in range(13))
    + f"{RARE},8507,1900,1,1\n",
    "condition_occurrence": f"{HEADER}{COMMON}{RARE},2019-03-04,Z00.129\n{RARE},2019-02-03,E10.9\n",
}


@pytest.fixture(scope="module")
def first(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    write_tables(folder / "cdm", **TABLES)
    write_tables(folder, groups="code,category\nE119,Diabetes\n")
    (folder / "site.toml").write_text('cdm.location = "cdm"\nphecodes.categories = "groups.csv"\n')
    return folder, build(folder / "site.toml")


@pytest.fixture
def site(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "site")


def query(folder, text):
    return rows(phevec.sql(folder, text))


def test_the_code_matrix_counts_by_week_of_age_with_the_oldest_in_the_last(first):
    assert query(first[0], "SELECT code, age_week, n FROM code_week") == [
        ("E10.9", 4696, 1),
        ("E11.9", 1, 12),
        ("E11.9", 52, 12),
        ("Z00.00", 1, 12),
        ("Z00.129", 4696, 1),
    ]


def test_a_year_lists_its_codes_by_date_then_name(first):
    assert query(first[0], f"SELECT year, codes FROM person_year_sequence WHERE person_id IN (0, {RARE})") == [
        (2019, ["ICD10CM:E10.9", "ICD10CM:Z00.129"]),
        (2020, ["ICD10CM:E11.9", "ICD10CM:Z00.00"]),
        (2021, ["ICD10CM:E11.9"]),
    ]


def test_the_views_describe_the_build(first):
    def ask(text):
        return query(first[0], text)

    assert ask("SELECT source_table, outcome, n_rows FROM source_audit") == [
        ("condition_occurrence", "kept", 38),
        ("person", "kept", 14),
    ]
    assert ask("SELECT n_events, n_people, phecodes FROM code WHERE code = 'E11.9'") == [(24, 12, ["250", "250.2"])]
    assert ask("SELECT * FROM phecode_coverage") == [("ICD10CM", 4, 2, 38, 25)]
    assert ask("SELECT code, left(name, 35) FROM unmapped_code") == [
        ("Z00.00", "Encounter for general adult medical"),
        ("Z00.129", "Encounter for routine child health "),
    ]
    assert ask("SELECT DISTINCT origin FROM phecode_map WHERE code = 'M54.50'") == [("replaced code",)]
    assert ask("SELECT year, n_events FROM events_per_year") == [(2019, 2), (2020, 24), (2021, 12)]
    assert ask("SELECT * FROM category_map") == [("ICD10CM", "E11.9", "Diabetes")]


def test_one_date_a_related_phecode_or_the_wrong_sex_makes_neither_case_nor_control(first):
    text = (
        "SELECT phecode, status, count(*) FROM phecode_status WHERE phecode IN ('185', '250.1', '250.2') GROUP BY 1, 2"
    )
    assert query(first[0], text) == [
        ("185", "control", 1),
        ("185", "wrong sex", 13),
        ("250.1", "control", 1),
        ("250.1", "excluded", 12),
        ("250.1", "one date", 1),
        ("250.2", "case", 12),
        ("250.2", "control", 1),
        ("250.2", "excluded", 1),
    ]


def test_the_summary_hides_small_counts_and_shows_no_person(first):
    text = str(first[1])
    for shown in ("14 people, 38 events", "2019 (<11), 2020 (24)", "ICD10CM:Z00.00 (12)", "no observation periods"):
        assert shown in text
    for private in (str(RARE), "Z00.129", "2019-03-04"):
        assert private not in text


def test_only_the_synthetic_cdm_is_marked_synthetic(first, new_site):
    assert not first[1].build.synthetic
    assert Warehouse(load_site(new_site()).warehouse).build.synthetic


def test_an_earlier_as_of_date_is_published_and_is_no_loss(site):
    built = build(site, as_of=date(2019, 12, 31))
    assert (built.n_people, built.events_per_year) == (1, {2019: 2})
    assert Warehouse(site / "warehouse").build == built.build
    assert built.build.as_of == date(2019, 12, 31)


def test_a_cut_off_export_is_not_published_and_its_failure_is_recorded(site, first):
    write_tables(site / "cdm", condition_occurrence=f"{HEADER}{RARE},2019-02-03,E10.9\n")
    with pytest.raises(ValidationFailed, match=r"1 rows are kept, and the published build kept 38.*checks\.max_loss"):
        build(site)
    assert Warehouse(site / "warehouse").build == first[1].build
    assert query(site, "SELECT expectation FROM validation_result WHERE NOT success") == [
        ("condition_occurrence: at most 10.0% fewer rows are kept than by the last build",)
    ]


def test_an_empty_cdm_leaves_the_warehouse_as_it_was(site):
    def files():
        return {file: file.read_bytes() for file in (site / "warehouse").rglob("*") if file.is_file()}

    before = files()
    write_tables(site / "cdm", condition_occurrence=HEADER)
    with pytest.raises(InputError, match="no rows in any event table"):
        build(site)
    assert files() == before


def test_a_missing_column_is_found_before_a_warehouse_is_made(spark, tmp_path):
    write_tables(tmp_path / "cdm", **TABLES | {"person": "person_id\n1\n"})
    with pytest.raises(InputError, match="person has no column year_of_birth"):
        build(phevec.init(tmp_path, cdm=tmp_path / "cdm"))
    assert not (tmp_path / "warehouse").exists()
