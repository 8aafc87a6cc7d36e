import pytest

from phevec.analytics.cohorts.intervals import rows_of_cohort, valid_cohort
from phevec.errors import InputError
from phevec.warehouse.database import connect
from phevec.warehouse.location import Location
from phevec.warehouse.table import StoredRows
from phevec.warehouse.tables.build import PERSON


@pytest.fixture
def made(tmp_path):
    people = Location.of(tmp_path / "person.parquet")

    def make(rows, columns="subject_id, cohort_start_date, cohort_end_date", **options):
        offered = db.sql(f"SELECT COLUMNS(*)::VARCHAR FROM (VALUES {rows}) AS t({columns})")
        return valid_cohort(db, rows_of_cohort(offered, 7), **options)

    with connect(lambda table: StoredRows([people], table.names)) as db:
        others = ", ".join(f"NULL AS {name}" for name in PERSON.names[1:])
        db.sql(f"SELECT unnest([1, 2]) AS person_id, {others}").to_parquet(people.path)
        yield make


def intervals(cohort):
    return sorted((person, str(start), str(end)) for person, start, end in cohort.intervals.fetchall())


def test_overlapping_rows_become_one_interval(made):
    rows = """
        (1, '2010-01-01', '2010-12-31'), (1, '2010-02-01', '2010-02-02'), (1, '2010-12-31', '2011-01-05'),
        (1, '2012-01-01', '2012-01-02'), (2, '2010-03-01', '2010-03-02'), (2, '2010-03-01', '2010-03-02 23:59:00')
    """
    assert intervals(made(rows)) == [
        (1, "2010-01-01", "2011-01-05"),
        (1, "2012-01-01", "2012-01-02"),
        (2, "2010-03-01", "2010-03-02"),
    ]


def test_an_atlas_table_gives_only_the_named_cohort(made):
    columns = "cohort_definition_id, subject_id, cohort_start_date, cohort_end_date"
    found = intervals(made("(7, 1.0, '2010-1-1', '2010-01-01'), (8, 2.0, NULL, NULL)", columns))
    assert found == [(1, "2010-01-01", "2010-01-01")]
    with pytest.raises(InputError, match=r"the first are 8, 9\).*--source-id"):
        made("(9, 1, NULL, NULL), (8, 2, NULL, NULL)", columns)


def test_every_faulty_row_is_counted_and_nothing_is_rounded_into_place(made):
    rows = """
        (9, '2010-01-01', '2010-01-02'), (1.5, '2010-01-01', '2010-01-02'), (1, '01/02/2010', '2010-03-01'),
        (1, '2010', '2010-03-01'), (2, '2010-01-02', '2010-01-01')
    """
    with pytest.raises(InputError, match=r"5 rows, 2 name nobody .*; 2 have a missing date.*; 1 end before"):
        made(rows)


def test_a_tallied_row_with_no_subject_is_only_counted(made):
    rows = "(1, '2010-01-01', '2010-01-01', 'kept'), (NULL, NULL, NULL, 'lost'), (NULL, NULL, NULL, 'lost')"
    cohort = made(rows, "subject_id, cohort_start_date, cohort_end_date, tally")
    assert (intervals(cohort), cohort.tallies) == ([(1, "2010-01-01", "2010-01-01")], {"kept": 1, "lost": 2})


def test_an_imported_stranger_is_only_counted(made):
    cohort = made("(1, '2010-01-01', '2010-01-01'), (9, '2010-01-01', '2010-01-01')", is_imported=True)
    assert (len(intervals(cohort)), cohort.tallies) == (1, {"left out: not in the view person": 1})
