import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.postgres import DRIVER, pgvector, postgres  # noqa: F401 (fixtures)

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["GOMP_SPINCOUNT"] = "3000"
# These tests expect the same weights from the same seed, which a GPU does not give. unittest runs test_gpu.py on one.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    """One session for every test. Jobs adopt it."""
    from phevec.settings import SparkSettings
    from phevec.spark import session

    conf = {"spark.sql.shuffle.partitions": 2}
    with session(SparkSettings(master="local[2]", small_data=True, conf=conf, packages=(DRIVER,))) as started:
        yield started


@pytest.fixture(scope="session")
def public_data():
    """The folder of public CDMs described in docs/development.md."""
    folder = os.environ.get("PHEVEC_TEST_DATA")
    if not folder:
        pytest.skip("PHEVEC_TEST_DATA does not name the folder of public CDMs")
    return Path(folder).resolve()
