import json
import os
import subprocess
import sys
from contextlib import ExitStack
from datetime import date
from importlib.resources import files
from pathlib import Path
from urllib.request import urlopen

import pyspark

from phevec.spark import SHORT_JOB_JAVA, delta_package
from tests import cdm_edits
from tests.published import published
from tests.servers import free_ports, server, wait_until

BIN = Path(pyspark.__file__).parent / "bin"


def test_spark_submit_refreshes_on_a_standalone_cluster(new_served_site, tmp_path):
    site = new_served_site()
    cdm_edits.append(
        site.parent / "cdm",
        "condition_occurrence",
        [cdm_edits.condition(cdm_edits.PLANTED_ID, date(2024, 1, 1), "ICD10CM:I10")],
    )
    port, page, *worker_ports = free_ports(6)
    master = f"spark://127.0.0.1:{port}"
    environment = os.environ | {
        "SPARK_HOME": str(BIN.parent),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": f"{SHORT_JOB_JAVA} -Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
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
        command += [files("phevec") / "conf" / "submit.py", "refresh", "-c", site]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        state = cluster()
        assert [application["name"] for application in state["completedapps"] + state["activeapps"]] == ["phevec"]
    assert len(list(tmp_path.glob("work-*/app-*/*/stderr"))) == 2
    assert published(site, "refresh_result")["n_encoded"].tolist() == [1]
