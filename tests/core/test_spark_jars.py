import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from phevec.settings import SparkSettings
from phevec.spark_jars import jar_conf, start_with_jars


@pytest.fixture
def ivy(tmp_path, monkeypatch):
    """Starts a stand-in for Spark, and counts how often it had to resolve packages."""

    def launch(conf):
        if conf["spark.jars.packages"]:
            cache.resolutions += 1
            time.sleep(0.1)
            cache.jar.touch()
            conf = {"spark.jars": cache.jar.as_uri()}
        return SimpleNamespace(conf=conf)

    def start(*packages):
        conf = jar_conf(SparkSettings(packages=packages)) | {"spark.master": "local", "spark.jars.ivy": str(tmp_path)}
        return start_with_jars(conf, launch).conf["spark.jars"]

    for name in ("PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_HOME"):
        monkeypatch.delenv(name, raising=False)
    cache = SimpleNamespace(start=start, resolutions=0, jar=tmp_path / "a delta.jar")
    return cache


def test_of_several_first_starts_only_one_fetches(ivy):
    with ThreadPoolExecutor(4) as starts:
        assert set(starts.map(lambda _: ivy.start(), range(4))) == {ivy.jar.as_uri()}
    assert ivy.resolutions == 1


def test_packages_are_resolved_again_when_they_change_or_a_jar_is_gone(ivy):
    ivy.start()
    ivy.start("org.postgresql:postgresql:42.7.15")
    ivy.start()
    assert ivy.resolutions == 2
    ivy.jar.unlink()
    ivy.start()
    assert ivy.resolutions == 3


def test_no_library_of_sparks_own_is_fetched_again(spark):
    fetched = {jar.rpartition("/")[2].partition("_")[0] for jar in spark.conf.get("spark.jars").split(",")}
    assert "io.delta" in fetched
    assert not [group for group in fetched if group.startswith(("org.apache", "com.fasterxml.jackson.core"))]
