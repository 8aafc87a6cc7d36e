import pytest

from phevec.analytics.cohorts.intervals import rows_of_cohort, valid_cohort
from phevec.errors import InputError


def made(spark, rows, columns="subject_id, cohort_start_date, cohort_end_date"):
    frame = rows_of_cohort(spark.sql(f"SELECT * FROM VALUES {rows} AS t({columns})"), 7)
    return valid_cohort(frame, spark.range(1, 3).toDF("person_id"), lambda frame: frame)


def intervals(cohort):
    return sorted((person, str(start), str(end)) for person, start, end in cohort.intervals.collect())


def test_overlapping_rows_become_one_interval(spark):
    rows = """
        (1, '2010-01-01', '2010-12-31'), (1, '2010-02-01', '2010-02-02'), (1, '2010-12-31', '2011-01-05'),
        (1, '2012-01-01', '2012-01-02'), (2, '2010-03-01', '2010-03-02'), (2, '2010-03-01', '2010-03-02 23:59:00')
    """
    assert intervals(made(spark, rows)) == [
        (1, "2010-01-01", "2011-01-05"),
        (1, "2012-01-01", "2012-01-02"),
        (2, "2010-03-01", "2010-03-02"),
    ]


def test_an_atlas_table_gives_only_the_named_cohort(spark):
    columns = "COHORT_DEFINITION_ID, person_id, cohort_start_date"
    found = intervals(made(spark, "(7, 1.0, '2010-01-01'), (8, 2.0, '2010-01-01')", columns))
    assert found == [(1, "2010-01-01", "2010-01-01")]
    with pytest.raises(InputError, match=r"the first are 8, 9\).*--source-id"):
        made(spark, "(9, 1, '2010-01-01'), (8, 2, '2010-01-01')", columns)


def test_every_faulty_row_is_counted_and_nothing_is_rounded_into_place(spark):
    rows = """
        (9, '2010-01-01', '2010-01-02'), (1.5, '2010-01-01', '2010-01-02'), (1, '01/02/2010', '2010-03-01'),
        (1, '2010', '2010-03-01'), (2, '2010-01-02', '2010-01-01')
    """
    with pytest.raises(InputError, match=r"5 rows, 2 name nobody .*; 2 have a missing date.*; 1 end before"):
        made(spark, rows)


def test_a_tallied_row_with_no_subject_is_only_counted(spark):
    rows = "(1, '2010-01-01', 'kept'), (NULL, NULL, 'lost'), (NULL, NULL, 'lost')"
    cohort = made(spark, rows, "subject_id, cohort_start_date, tally")
    assert (intervals(cohort), cohort.tallies) == ([(1, "2010-01-01", "2010-01-01")], {"kept": 1, "lost": 2})
