import os
import sys

import phevec
from tests.published import manifest
from tests.servers import free_ports, server


def test_training_promotion_and_rollback_work_against_a_tracking_server(new_site, tmp_path):
    file = new_site()
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--artifacts-destination", tmp_path / "files"]
    # The server would otherwise start a pool of processes for features that are not used here.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with server(command, port, tmp_path / "server.log", env=environment, cwd=tmp_path):
        site = phevec.load_site(file, {"method": "svd", "mlflow.tracking_uri": f"http://127.0.0.1:{port}"})
        assert [phevec.train(site).model.aliases for _ in range(2)] == [("champion",), ()]
        phevec.promote(site, force=True)
        assert manifest(file).served_model == "svd/2"
        phevec.rollback(site)
        assert manifest(file).served_model == "svd/1"
    assert len(list((tmp_path / "files").rglob("weights.safetensors"))) == 2
    assert not (file.parent / "mlflow").exists()
