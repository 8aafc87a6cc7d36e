import pytest

from phevec.errors import InputError
from phevec.etl.cohorts import cohort_intervals


def intervals(spark, rows, columns="subject_id, cohort_start_date, cohort_end_date"):
    frame = spark.sql(f"SELECT * FROM VALUES {rows} AS t({columns})")
    found = cohort_intervals(frame, 7, spark.range(1, 3).toDF("person_id"), lambda frame: frame).collect()
    return sorted((row.subject_id, str(row.cohort_start_date), str(row.cohort_end_date)) for row in found)


def test_overlapping_rows_become_one_interval(spark):
    rows = """
        (1, '2010-01-01', '2010-12-31'), (1, '2010-02-01', '2010-02-02'), (1, '2010-12-31', '2011-01-05'),
        (1, '2012-01-01', '2012-01-02'), (2, '2010-03-01', '2010-03-02'), (2, '2010-03-01', '2010-03-02')
    """
    assert intervals(spark, rows) == [
        (1, "2010-01-01", "2011-01-05"),
        (1, "2012-01-01", "2012-01-02"),
        (2, "2010-03-01", "2010-03-02"),
    ]


def test_an_atlas_table_gives_only_the_named_cohort(spark):
    columns = "COHORT_DEFINITION_ID, person_id, cohort_start_date"
    assert intervals(spark, "(7, 1, '2010-01-01'), (8, 2, '2010-01-01')", columns) == [(1, "2010-01-01", "2010-01-01")]


def test_every_faulty_row_is_counted(spark):
    rows = "(9, '2010-01-01', '2010-01-02'), (1, '01/02/2010', '2010-03-01'), (2, '2010-01-02', '2010-01-01')"
    with pytest.raises(InputError, match=r"3 rows, 1 name nobody .*; 1 have a missing date.*; 1 end before"):
        intervals(spark, rows)
