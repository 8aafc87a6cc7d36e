"""`phevec train` on two processes."""

import numpy as np
import pytest

import phevec
from phevec.errors import PhevecError, SetupError
from phevec.jobs.train import snapshotted
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.distributed import train_in_process_group
from phevec.modeling.training.snapshot import Snapshot
from tests.modeling.training.test_process_group import torchrun

STEPS = {"methods.timeline.steps": 200, "methods.timeline.batch_size": 64}


def test_an_executor_that_cannot_see_the_embedded_store_makes_none_of_its_own(tmp_path):
    site = phevec.load_site(phevec.init(tmp_path, cdm=tmp_path))
    with pytest.raises(SetupError, match="Mount it on every host"):
        train_in_process_group(site, "timeline")
    assert not (tmp_path / "mlflow").exists()


@pytest.mark.slow
def test_a_process_that_breaks_ends_the_job_with_its_message_and_no_traceback(new_site, monkeypatch, capfd):
    site = phevec.load_site(new_site(), STEPS)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (Snapshot.of(snapshotted(site)).location / "groups.json").write(b"damaged")
    with pytest.raises(PhevecError, match="A training process failed"):
        phevec.train(site, "timeline", processes=2)
    printed = "".join(capfd.readouterr())
    assert "failed: Unexpected JSONDecodeError" in printed
    assert "json.decoder" not in printed


@pytest.mark.slow
def test_torchrun_and_spark_train_the_same_model_and_about_as_good_a_one_as_one_process(new_site, monkeypatch):
    file = new_site()
    site = phevec.load_site(file, STEPS)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    by_spark = phevec.train(site, "timeline", processes=2)
    printed = torchrun("-m", "phevec", "train", "timeline", "-c", file, *(f"--set={k}={v}" for k, v in STEPS.items()))
    assert printed.count("Registered timeline/2") == 1
    alone = phevec.train(site, "timeline")
    registry = Registry(site.mlflow)
    versions = registry.versions("timeline")
    assert [registry.params(version)["processes"] for version in versions] == ["2", "2", "1"]
    first, second = (registry.load(version).encoder.arrays() for version in versions[:2])
    for name, weights in first.items():
        np.testing.assert_allclose(second[name], weights, atol=1e-4)
    figure = "test_hidden_code_recall"
    assert by_spark.figures[figure] == pytest.approx(alone.figures[figure], abs=0.04)
    assert by_spark.figures[figure] > by_spark.figures[f"{figure}_most_frequent"]
