import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pyspark
import pytest

import phevec
from phevec.modeling.serving.registry import Registry
from phevec.spark import SHORT_JOB_JAVA
from phevec.spark_jars import delta_package
from tests import on_spark
from tests.published import manifest, published
from tests.servers import free_ports, server, wait_until

BIN = Path(pyspark.__file__).parent / "bin"
SUBMIT = files("phevec") / "conf" / "submit.py"


def submit(tmp_path, *arguments, program=SUBMIT):
    """Run a command through spark-submit, on a master and two workers of one core each."""
    port, page, *worker_ports = free_ports(6)
    master = f"spark://127.0.0.1:{port}"
    environment = os.environ | {
        "SPARK_HOME": str(BIN.parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": f"{SHORT_JOB_JAVA} -Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def daemon(kind, own_port, own_page, *arguments):
        command = [BIN / "spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1", "--port", own_port]
        return server(
            [*command, "--webui-port", own_page, *arguments], own_page, tmp_path / f"{own_port}.log", env=environment
        )

    def cluster():
        with urlopen(f"http://127.0.0.1:{page}/json/") as answer:
            return json.load(answer)

    with ExitStack() as stack:
        stack.enter_context(daemon("master.Master", port, page))
        for own_port, own_page in (worker_ports[:2], worker_ports[2:]):
            options = ("--cores", 1, "--memory", "1g", "--work-dir", tmp_path / f"work-{own_port}", master)
            stack.enter_context(daemon("worker.Worker", own_port, own_page, *options))
        wait_until(lambda: cluster()["aliveworkers"] == 2, "two workers")
        conf = {
            "spark.sql.shuffle.partitions": 2,
            "spark.databricks.delta.snapshotPartitions": 1,
            "spark.executor.extraJavaOptions": SHORT_JOB_JAVA,
        }
        command = [BIN / "spark-submit", "--master", master, "--packages", delta_package()]
        command += [
            "--driver-java-options",
            SHORT_JOB_JAVA,
            *(f"--conf={name}={value}" for name, value in conf.items()),
        ]
        command += [program, *arguments]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        state = cluster()
        assert [application["name"] for application in state["completedapps"] + state["activeapps"]] == ["phevec"]
    assert len(list(tmp_path.glob("work-*/app-*/*/stderr"))) == 2
    return done.stdout + done.stderr


@pytest.mark.slow
def test_the_main_job_on_two_workers_gives_an_embedded_sparks_results(new_served_site, tmp_path):
    embedded = new_served_site()
    site = phevec.init(tmp_path, cdm=embedded.parent / "cdm", overrides={"preset": "demo", "method": "svd"})
    submit(tmp_path, "build", "+", "train", "+", "embed", program=on_spark.__file__)
    assert manifest(site).data == manifest(embedded).data
    own, others = (np.stack(published(one, "person_embedding")["embedding"]) for one in (site, embedded))
    np.testing.assert_allclose(own, others, atol=1e-4)


@pytest.mark.slow
def test_two_executors_train_one_model(new_site, tmp_path):
    site = new_site()
    steps = ("--set=methods.timeline.steps=200", "--set=methods.timeline.batch_size=64")
    printed = submit(tmp_path, "train", "timeline", "--processes=2", "-c", site, *steps)
    assert printed.count("Registered timeline/1") == 1
    registry = Registry(phevec.load_site(site).mlflow)
    assert [registry.params(version)["processes"] for version in registry.versions("timeline")] == ["2"]
    recall, commonest = (float(figure) for figure in re.findall(r"test_hidden_code_recall\w* +([\d.]+)", printed))
    assert recall > commonest
