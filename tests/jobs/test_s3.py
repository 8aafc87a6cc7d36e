import json
import os
import shutil
import subprocess
import sys
from datetime import date

import pytest
from pyarrow import fs

import phevec
from phevec.errors import SetupError
from phevec.jobs.cli import main
from phevec.s3 import delta_options, spark_conf
from tests import cdm_edits
from tests.jobs.conftest import FEW_CASES
from tests.published import files_holding
from tests.servers import free_ports, server, wait_until

KEY, SECRET = "testkey", "testsecret"


@pytest.fixture
def s3(tmp_path):
    if shutil.which("weed") is None:
        pytest.skip("SeaweedFS (weed) is not on PATH")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (tmp_path / "store").mkdir()
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={tmp_path / 'store'}"]
    command += [
        f"-s3.config={tmp_path / 's3.json'}",
        "-master.volumeSizeLimitMB=100",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    store = fs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True
    )

    def takes_a_file():
        try:
            store.create_dir("bucket")
            store.open_output_stream("bucket/probe").close()
        except OSError:
            return False
        return True

    with server(command, ports["s3.port"], tmp_path / "weed.log", cwd=tmp_path):
        wait_until(takes_a_file, "the bucket")
        yield store, endpoint


@pytest.fixture(autouse=True)
def shared_files(monkeypatch, tmp_path):
    """Returns a function that writes AWS's two files, whose default profile has the wrong keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def write(endpoint):
        (tmp_path / "config").write_text(f"[profile site]\nregion = eu-west-2\nendpoint_url = {endpoint}\n")
        keys = {"default": ("other", "wrong"), "site": (KEY, SECRET)}
        entries = (f"[{name}]\naws_access_key_id = {a}\naws_secret_access_key = {b}\n" for name, (a, b) in keys.items())
        (tmp_path / "credentials").write_text("".join(entries))
        monkeypatch.setenv("AWS_PROFILE", "site")

    return write


def test_variables_come_before_a_profile_and_java_is_given_no_key(shared_files, monkeypatch):
    shared_files("http://127.0.0.1:1")
    own = {"aws_region": "eu-west-2", "aws_endpoint_url": "http://127.0.0.1:1", "allow_http": "true"}
    assert delta_options() == own | {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    assert SECRET not in str(spark_conf())
    variables = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "aws_region": "eu-north-1"}
    variables |= {"aws_endpoint_url": "https://127.0.0.1:2"}
    for name, value in variables.items():
        monkeypatch.setenv(name.upper(), value)
    assert delta_options() == variables
    assert {"eu-north-1", "https://127.0.0.1:2"} < set(spark_conf().values())


def test_a_clusters_own_credential_providers_give_way_only_to_a_profile(shared_files, monkeypatch):
    providers = "spark.hadoop.fs.s3a.aws.credentials.provider"
    shared_files("http://127.0.0.1:1")
    assert spark_conf()[providers].split(",")[-1].endswith(".DefaultCredentialsProvider")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert providers not in spark_conf()


def test_spark_may_have_keys_of_its_own_where_python_has_none():
    assert "SimpleAWSCredentialsProvider" in spark_conf()["spark.hadoop.fs.s3a.aws.credentials.provider"]


def test_missing_credentials_and_a_missing_profile_are_named(monkeypatch):
    with pytest.raises(SetupError, match="No credentials for S3"):
        delta_options()
    monkeypatch.setenv("AWS_PROFILE", "misspelt")
    with pytest.raises(SetupError, match="no profile misspelt"):
        delta_options()


@pytest.mark.slow
def test_keys_that_the_store_refuses_are_named(s3, shared_files, tmp_path, monkeypatch, capsys):
    shared_files(s3[1])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    (tmp_path / "site.toml").write_text('warehouse = "s3://bucket/warehouse"\n[cdm]\nlocation = "cdm"\n')
    assert main(["sql", "SELECT 1", "-c", str(tmp_path / "site.toml")]) == SetupError.exit_code
    assert "S3 refused a request (ACCESS_DENIED). Check" in capsys.readouterr().err


@pytest.mark.slow
def test_run_and_refresh_work_with_the_cdm_and_the_warehouse_on_s3(s3, shared_files, tmp_path, monkeypatch):
    """First under a profile, and then with keys in variables."""
    store, endpoint = s3
    shared_files(endpoint)
    cdm = phevec.synth(tmp_path / "site" / "cdm", persons=1500)
    cdm_edits.plant(cdm)

    def command(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "phevec", *arguments],
            cwd=cdm.parent,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        assert SECRET not in done.stdout + done.stderr
        return done.stdout

    fs.copy_files(str(cdm), "bucket/cdm", destination_filesystem=store)
    settings = [
        f"--set={name}={value}" for name, value in {"method": "svd", "spark.small_data": True, **FEW_CASES}.items()
    ]
    command("init", ".", "--cdm", "s3a://bucket/cdm", "--set", "warehouse=s3://bucket/warehouse", *settings)
    assert "s3://bucket/warehouse/reports/" in command("run", "--preset", "demo")
    (tmp_path / "credentials").unlink()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    late = cdm_edits.condition(cdm_edits.PLANTED_ID, date(2024, 1, 1), "ICD10CM:I10")
    cdm_edits.append(cdm, "condition_occurrence", [late])
    fs.copy_files(str(cdm), "bucket/cdm", destination_filesystem=store)
    assert "encoded 1 of" in command("refresh")
    query = f"SELECT data_through FROM person_embedding WHERE person_id = {cdm_edits.PLANTED_ID}"
    assert json.loads(command("sql", query, "--format", "json")) == [{"data_through": "2024-01-01"}]
    assert "s3://bucket/warehouse/reviews/" in command("review", str(cdm_edits.PLANTED_ID))
    assert "s3://bucket/warehouse/reports/index.html" in command("status")
    command("forget", str(cdm_edits.PLANTED_ID))
    left = [
        file.path for file in store.get_file_info(fs.FileSelector("bucket/warehouse", recursive=True)) if file.is_file
    ]
    assert [path for path in left if "/staging/" in path] == []
    fs.copy_files("bucket/warehouse", str(tmp_path / "copy"), source_filesystem=store)
    assert files_holding(tmp_path / "copy", cdm_edits.PLANTED_ID) == []
    assert not (cdm.parent / "warehouse").exists()
