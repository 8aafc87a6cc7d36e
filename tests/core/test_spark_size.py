from types import SimpleNamespace

import pytest

from phevec.settings import SparkSettings
from phevec.spark_size import size_conf


@pytest.mark.parametrize(
    ("cores", "gigabytes", "settings", "master", "heap"),
    [
        (2, 16, {}, "local[2]", "2304m"),
        (32, 128, {}, "local[32]", "13824m"),
        (24, 16, {}, "local[12]", "6144m"),
        (4, 2, {}, "local[1]", "1920m"),
        (24, 16, {"master": "local[*]"}, "local[*]", "10752m"),
        (32, 128, {"master": "local[4, 2]"}, "local[4, 2]", "3072m"),
        (32, 128, {"master": "local"}, "local", "1920m"),
        (32, 128, {"memory": "5g"}, "local[32]", "5g"),
        (32, 128, {"master": "yarn"}, "yarn", "3072m"),
    ],
)
def test_the_heap_follows_the_tasks_and_they_fit_the_machine(monkeypatch, cores, gigabytes, settings, master, heap):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=gigabytes * 2**30))
    conf = size_conf(SparkSettings(**settings))
    assert (conf["spark.master"], conf["spark.driver.memory"]) == (master, heap)
    assert ("spark.driver.bindAddress" in conf) == master.startswith("local")
