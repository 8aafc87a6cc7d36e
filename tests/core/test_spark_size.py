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
        (4, 2, {}, "local[1]", "1024m"),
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
    monkeypatch.setattr("phevec.limits._cgroup_limits", list)
    conf = size_conf(SparkSettings(**settings))
    assert (conf["spark.master"], conf["spark.driver.memory"]) == (master, heap)
    assert ("spark.driver.bindAddress" in conf) == master.startswith("local")


def test_only_workers_that_surely_have_phevec_start_from_its_daemon(monkeypatch):
    def has_daemon(**settings):
        return "spark.python.daemon.module" in size_conf(SparkSettings(**settings))

    monkeypatch.delenv("PYSPARK_PYTHON", raising=False)
    assert has_daemon()
    assert not has_daemon(master="spark://host:7077")
    assert not has_daemon(conf={"spark.pyspark.python": "/other/python"})
    monkeypatch.setenv("PYSPARK_PYTHON", "/other/python")
    assert not has_daemon()


GB = 2**30


@pytest.mark.parametrize(
    ("groups", "files", "master", "heap"),
    [
        ("0::/", {"memory.max": 6 * GB}, "local[2]", "2304m"),
        ("0::/pod/job", {"pod/memory.max": 3 * GB, "pod/job/memory.max": "max"}, "local[1]", "1536m"),
        ("4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": 8 * GB}, "local[4]", "3072m"),
        ("4:memory:/\n0::/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, "local[32]", "13824m"),
    ],
)
def test_a_containers_memory_limit_counts_as_the_machines(monkeypatch, tmp_path, groups, files, master, heap):
    for name, content in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr("phevec.limits._OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("phevec.limits._CGROUPS", tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 32)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=128 * GB))
    conf = size_conf(SparkSettings())
    assert (conf["spark.master"], conf["spark.driver.memory"]) == (master, heap)
