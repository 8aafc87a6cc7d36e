import hashlib

import pytest
from pyspark.sql import functions as F

from phevec.errors import SettingsError
from phevec.etl.build.people import split_of
from phevec.split import SplitSettings


def documented_split(person_id):
    draw = int(hashlib.sha256(f"phevec:{person_id}".encode()).hexdigest()[:8], 16) / 2**32
    return "test" if draw < 0.2 else "validation" if draw < 0.3 else "train"


def test_the_split_is_a_function_of_the_id_alone(spark):
    ids = spark.range(-1000, 1000).union(spark.range(-(2**63) + 1, -(2**63) + 50))
    found = dict(ids.select("id", split_of(F.col("id"), SplitSettings())).collect())
    assert found == {person: documented_split(person) for person in found}
    assert list(found.values()).count("train") / len(found) == pytest.approx(0.7, abs=0.03)


def test_somebody_must_be_left_to_train_on():
    with pytest.raises(SettingsError, match="less than 1"):
        SplitSettings.parse({"validation": 0.5, "test": 0.5})
