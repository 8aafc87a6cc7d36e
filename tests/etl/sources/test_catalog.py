import pytest

from phevec.errors import InputError
from phevec.etl.sources.tables import CONDITION
from tests.etl.cdms import read


def test_a_catalog_database_is_a_cdm(spark, tmp_path):
    spark.sql(f"CREATE DATABASE omop_source LOCATION '{tmp_path}'")
    try:
        spark.sql("CREATE VIEW omop_source.person AS SELECT 1 AS PERSON_ID, 1950 AS YEAR_OF_BIRTH")
        spark.sql("""CREATE TABLE omop_source.condition_occurrence USING parquet AS
            SELECT 1.0 AS person_id, TIMESTAMP'2020-01-15 23:00:00' AS condition_start_datetime,
                'I10' AS condition_source_value""")
        assert read(spark, "catalog://spark_catalog.`omop_source`", CONDITION, "person_id", "date", "value") == [
            (1, "2020-01-15", "I10")
        ]
    finally:
        spark.sql("DROP DATABASE omop_source CASCADE")
    with pytest.raises(InputError, match="catalog has no database omop_source"):
        read(spark, "catalog://omop_source", CONDITION)
