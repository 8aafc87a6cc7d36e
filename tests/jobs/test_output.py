import csv
import io
import json

from phevec.jobs.cli.output import FORMATS, TABLE_ROWS
from phevec.query.printed import from_spark

ROW = """
SELECT -9223372036854775807L AS id, '008' AS phecode, DATE'2020-02-29' AS day, CAST(NULL AS int) AS n,
       array(0.5F, -1F) AS embedding, '=1+1' AS formula, 'a,"b"' AS quoted
"""


def written(frame, format):
    (write, options), out = FORMATS[format], io.StringIO()
    write(from_spark(frame, **options), out)
    return out.getvalue()


def test_csv_keeps_ids_zeros_and_text(spark):
    (row,) = csv.DictReader(io.StringIO(written(spark.sql(ROW), "csv")))
    assert list(row.values()) == ["-9223372036854775807", "008", "2020-02-29", "", "[0.5,-1.0]", "'=1+1", 'a,"b"']


def test_json_keeps_types(spark):
    (row,) = json.loads(written(spark.sql(ROW), "json"))
    assert list(row.values()) == [-9223372036854775807, "008", "2020-02-29", None, [0.5, -1.0], "=1+1", 'a,"b"']
    assert json.loads(written(spark.range(0), "json")) == []


def test_only_the_table_is_cut_short(spark):
    rows = spark.range(3 * TABLE_ROWS)
    assert len(written(rows, "table").splitlines()) == TABLE_ROWS + 2
    assert len(written(rows, "csv").splitlines()) == 3 * TABLE_ROWS + 1
    assert len(json.loads(written(rows, "json"))) == 3 * TABLE_ROWS


def test_two_columns_may_share_a_name(spark):
    assert written(spark.sql("SELECT '008' AS a, 2 AS a"), "table").split()[-2:] == ["008", "2"]
