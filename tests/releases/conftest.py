import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def release(spark, tmp_path):
    """What `write_site.py` had the release of format 1 write, in another folder than it wrote to."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as packed:
        packed.extractall(tmp_path, filter="data")
    return tmp_path
