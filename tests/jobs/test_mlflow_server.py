from types import SimpleNamespace

import pytest

import phevec
from phevec.errors import SetupError
from phevec.modeling.serving.mlflow_api.store import library
from phevec.modeling.serving.registry import MlflowSettings, Registry
from phevec.modeling.training import fitting
from tests.published import manifest
from tests.servers import mlflow_server, relay


@pytest.fixture(scope="module")
def tracking(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with mlflow_server(folder) as port, relay(port) as network:
        uri = f"http://127.0.0.1:{network.server_address[1]}"
        yield SimpleNamespace(uri=uri, files=folder / "files", network=network, client=library().MlflowClient(uri))


@pytest.fixture
def unsteady(new_site, tracking, monkeypatch, request):
    """A site whose server goes away in the middle of each training, and the models that were fitted."""

    def fit_model(*arguments):
        journal = arguments[5]
        journal.curve("loss", 1, 0.9)
        tracking.network.is_cut = True
        journal.curve("loss", 2, 0.5)
        journal.note("Logged while the server was away.")
        fitted.append(original(*arguments))
        return fitted[-1]

    fitted, original = [], fitting.fit_model
    monkeypatch.setattr(fitting, "fit_model", fit_model)
    monkeypatch.setattr("phevec.modeling.serving.run._FLUSH_SECONDS", 0)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    mlflow = {"tracking_uri": tracking.uri, "prefix": request.node.name, "experiment": request.node.name}
    yield phevec.load_site(new_site(), {"method": "svd", "mlflow": mlflow}), fitted
    tracking.network.is_cut = False


def assert_logged_whole(tracking, site, trained):
    (run,) = tracking.client.search_runs([tracking.client.get_experiment_by_name(site.mlflow.experiment).experiment_id])
    assert (run.info.run_id, run.info.status) == (trained.model.run_id, "FINISHED")
    assert sorted(point.step for point in tracking.client.get_metric_history(run.info.run_id, "loss")) == [1, 2]
    assert "while the server was away" in run.data.tags["mlflow.note.content"]
    assert run.data.params["method"] == "svd"


def test_training_promotion_and_rollback_work_against_a_tracking_server(new_site, tracking):
    file, before = new_site(), len(list(tracking.files.rglob("weights.safetensors")))
    site = phevec.load_site(file, {"method": "svd", "mlflow.tracking_uri": tracking.uri})
    assert [phevec.train(site).model.aliases for _ in range(2)] == [("champion",), ()]
    phevec.promote(site, force=True)
    assert manifest(file).served_model == "svd/2"
    phevec.rollback(site)
    assert manifest(file).served_model == "svd/1"
    assert len(list(tracking.files.rglob("weights.safetensors"))) == before + 2
    assert not (file.parent / "mlflow").exists()


def test_training_goes_on_without_the_server_and_waits_for_it_at_the_end(unsteady, tracking, monkeypatch):
    site, _ = unsteady
    clock = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: setattr(tracking.network, "is_cut", False))
    monkeypatch.setattr("phevec.modeling.serving.mlflow_api.store.time", clock)
    assert_logged_whole(tracking, site, phevec.train(site))


def test_what_was_finished_while_the_server_stayed_away_reaches_it_later(unsteady, tracking, tmp_path):
    site, fitted = unsteady
    with pytest.raises(SetupError, match=r"Run the command again when it is back\. The model is trained and kept"):
        phevec.train(phevec.load_site(site, {"mlflow.wait_seconds": 0}))
    tracking.network.is_cut = False
    trained, registry = phevec.train(site), Registry(site.mlflow)
    assert [model.to_files() for model in fitted] == [registry.load(registry.resolve("svd")).to_files()]
    assert_logged_whole(tracking, site, trained)

    # What evaluate and subtypes do once they have published.
    tracking.network.is_cut = True
    for name in ("probes/onset.bin", "probes/outcomes.bin"):
        registry.attach(trained.model, name, b"\xff waited")
    with registry.run("evaluate", {"task": "onset"}) as run:
        run.figure("auroc", 0.75)
    tracking.network.is_cut = False
    other_host = Registry(MlflowSettings(**site.mlflow.model_dump() | {"folder": str(tmp_path)}))
    other_host.attach(trained.model, "probes/outcomes.bin", b"newer")
    Registry(site.mlflow)
    assert other_host.attachment(trained.model, "probes/onset.bin") == b"\xff waited"
    assert other_host.attachment(trained.model, "probes/outcomes.bin") == b"newer"
    experiment = tracking.client.get_run(trained.model.run_id).info.experiment_id
    (late,) = tracking.client.search_runs([experiment], "run_name = 'evaluate'")
    assert (late.info.status, late.data.params, late.data.metrics) == ("FINISHED", {"task": "onset"}, {"auroc": 0.75})
