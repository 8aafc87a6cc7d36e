"""The main job against a real Spark Connect server. Each client is a process of its own."""

import os
import shutil
import socket
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyspark
import pytest

import phevec
from phevec.errors import SettingsError
from phevec.settings import TOKEN_VARIABLE, SparkSettings
from phevec.spark import SHORT_JOB_JAVA
from phevec.spark_connect import connect
from phevec.spark_versions import DELTA_EXTENSION
from tests import cdm_edits, on_spark
from tests.jobs.conftest import FEW_CASES
from tests.published import files_holding, manifest, published
from tests.servers import free_ports, server

TOKEN = "planted-token-5531"


@pytest.fixture(scope="module")
def remote(spark, tmp_path_factory):
    folder, home, [port] = tmp_path_factory.mktemp("connect"), Path(pyspark.__file__).parent, free_ports(1)
    conf = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.jars": spark.conf.get("spark.jars"),
        "spark.sql.extensions": DELTA_EXTENSION,
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.ui.enabled": "false",
    }
    command = [home / "bin" / "spark-submit", "--master=local[2]", "--driver-java-options", SHORT_JOB_JAVA]
    command += [f"--conf={name}={value}" for name, value in conf.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    variables = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with server(command, port, folder / "log", cwd=folder, env=os.environ | variables | {TOKEN_VARIABLE: TOKEN}):
        # gRPC sends a token without TLS only to this name.
        yield f"sc://localhost:{port}"


def client(folder, *words, **variables):
    command = [sys.executable, on_spark.__file__, *map(str, words)]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert TOKEN not in done.stdout + done.stderr
    return done


def assert_same_vectors(site, other):
    own, others = (published(one, "person_embedding") for one in (site, other))
    columns = ["person_id", "data_through", "n_events", "history_hash"]
    pd.testing.assert_frame_equal(own[columns], others[columns])
    np.testing.assert_allclose(np.stack(own["embedding"]), np.stack(others["embedding"]), atol=1e-4)


@pytest.mark.slow
def test_the_main_job_gives_an_embedded_sparks_results(remote, new_served_site, tmp_path):
    classic, folder = new_served_site(), tmp_path / "site"
    shutil.copytree(classic.parent / "cdm", folder / "cdm")
    site = phevec.init(folder, cdm=folder / "cdm", overrides={"preset": "demo", "method": "svd", **FEW_CASES})
    steps = ["build", "+", "train", "+", "embed", "+", "evaluate", "onset", "+", "predict", "onset"]
    done = client(folder, *steps, SPARK_REMOTE=f"{remote}/;token={TOKEN}")
    assert done.returncode == 0, done.stderr[-3000:]
    assert f"runs on {remote}\n" in done.stderr
    assert manifest(site).data == manifest(classic).data
    assert len(published(site, "code_event")) > on_spark.VALIDATED_ABOVE
    assert_same_vectors(site, classic)
    risks = published(site, "prediction")
    phevec.predict(site, "onset")
    assert len(risks) > 1000
    np.testing.assert_allclose(risks["risk"], published(site, "prediction")["risk"], atol=1e-6)

    late = cdm_edits.condition(cdm_edits.PLANTED_ID, date(2024, 1, 1), "ICD10CM:I10")
    for one in (site, classic):
        cdm_edits.append(one.parent / "cdm", "condition_occurrence", [late])
    phevec.refresh(classic)
    done = client(folder, "refresh", f"--set=spark.remote={remote}", **{TOKEN_VARIABLE: TOKEN})
    assert "encoded 1 of" in done.stdout, done.stderr[-3000:]
    assert_same_vectors(site, classic)
    assert files_holding(folder, TOKEN) == []


@pytest.mark.slow
def test_forget_leaves_no_trace(remote, new_served_site):
    folder = new_served_site().parent
    done = client(folder, "forget", cdm_edits.PLANTED_ID, SPARK_REMOTE=f"{remote}/;token={TOKEN}")
    assert "Found in the build and erased: 1." in done.stdout, done.stderr[-3000:]
    assert files_holding(folder / "warehouse", cdm_edits.PLANTED_ID) == []


@pytest.mark.slow
def test_a_session_that_exists_is_used(remote, new_served_site):
    variables = {"TEST_REMOTE": f"{remote}/;token={TOKEN}", "TEST_SITE": str(new_served_site())}
    command = [sys.executable, "-m", "pytest", "--tb=short", Path(__file__).with_name("connect_notebook.py")]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False, timeout=3600
    )
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.slow
def test_a_wrong_token_and_a_silent_port_are_told_apart(remote, tmp_path):
    phevec.init(tmp_path, cdm=tmp_path)
    done = client(tmp_path, "build", SPARK_REMOTE=f"{remote}/;token={TOKEN}0")
    assert (done.returncode, done.stderr.count(f"{remote} refused the login")) == (7, 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        silent = f"sc://localhost:{unused.getsockname()[1]}"
        done = client(tmp_path, "build", SPARK_REMOTE=f"{silent}/;token={TOKEN}")
    assert (done.returncode, done.stderr.count(f"No Spark Connect server answers at {silent}.")) == (7, 1)


@pytest.mark.parametrize(
    "values",
    [
        {"remote": f"sc://localhost/;use_ssl=true;token={TOKEN}"},
        {"remote": f"sc://user:{TOKEN}@localhost"},
        {"conf": {"spark.remote": f"sc://localhost/;token={TOKEN}"}},
    ],
)
def test_a_token_in_the_settings_is_refused_unseen(values):
    with pytest.raises(SettingsError, match=r"spark\.remote") as caught:
        SparkSettings.parse(values, section="spark")
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    "url", [f"localhost/;token={TOKEN}", f"sc://localhost;token={TOKEN}", f"sc://localhost/;token={TOKEN}="]
)
def test_a_misspelt_url_is_refused_unseen(url):
    with pytest.raises(SettingsError, match="SPARK_REMOTE is not a Spark Connect URL") as caught:
        connect(url, "SPARK_REMOTE", {})
    assert TOKEN not in str(caught.value)
