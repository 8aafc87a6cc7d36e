import json
import re
import shutil
import traceback
from dataclasses import replace
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from phevec.errors import InputError, NotReady, SettingsError, SetupError
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.modeling.pyfunc import CodeListEncoder
from phevec.modeling.serving.mlflow_api.store import library
from phevec.modeling.serving.registry import MlflowSettings, Registry
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from phevec.modeling.vocabulary import Vocabulary
from phevec.split import SplitSettings
from phevec.warehouse.manifest import Build
from tests.modeling.imports import modules_after
from tests.people import histories_of
from tests.plain_data import is_plain_data

CODES = ["ICD10CM:E11.9", "ICD10CM:I10", "ICD9CM:250.00", "ICD9CM:401.9"]


@pytest.fixture(scope="module")
def model():
    people = {person: [("2010-01-01", code) for code in CODES[: 1 + person % 4]] for person in range(60)}
    corpus = MemoryCorpus({"train": [histories_of(people)]})
    method = method_named("svd")
    settings = method.settings()
    build = Build(build_id="b", split=SplitSettings(), phecodes="1.2", phecode_map_hash="abc")
    return Model("svd", settings, corpus.vocabulary, method.fit(corpus, settings, MemoryJournal()), build)


@pytest.fixture(scope="module")
def registry(model, tmp_path_factory):
    registry = Registry(MlflowSettings(folder=str(tmp_path_factory.mktemp("mlflow"))))
    for _ in range(2):
        with registry.run("train", {}) as run:
            registry.register(model, run)
    return registry


def test_the_first_version_stays_champion(registry):
    assert registry.resolve("svd").model_id == registry.resolve("svd@champion").model_id == "svd/1"
    assert registry.resolve("svd/2").aliases == ()


@pytest.mark.parametrize(
    ("reference", "error", "message"),
    [
        ("counts", NotReady, "Run `phevec train counts` first"),
        ("svd/9", NotReady, "versions of svd: 1, 2"),
        ("svd@other", NotReady, "versions of svd: 1, 2"),
        ("svd/latest", SettingsError, "name@alias or name/version"),
        ("word2vec", SettingsError, "no method 'word2vec'"),
    ],
)
def test_a_wrong_reference_gets_the_remedy(registry, reference, error, message):
    with pytest.raises(error, match=message):
        registry.resolve(reference)


def test_versions_and_aliases_are_those_of_mlflows_own_client_after_it_changes_them(registry, model):
    settings = registry.store.settings.model_copy(update={"prefix": "other-"})
    other, client = Registry(settings), library().MlflowClient(settings.uri, settings.uri)
    for _ in range(3):
        with other.run("train", {"people": {"train": 60}}) as run:
            other.register(model, run)
    for alias in ("champion", "approved"):
        client.set_registered_model_alias("other-svd", alias, "3")
    client.delete_model_version("other-svd", "2")
    runs = {int(entry.version): entry.run_id for entry in client.search_model_versions("name = 'other-svd'")}
    assert [(found.version, found.run_id, found.aliases) for found in other.versions("svd")] == [
        (1, runs[1], ()),
        (3, runs[3], ("champion", "approved")),
    ]
    assert other.resolve("svd").version == int(client.get_model_version_by_alias("other-svd", "champion").version)
    assert other.find("svd/2") is None
    assert other.params(other.resolve("svd")) == client.get_run(runs[3]).data.params == {"people.train": "60"}


def test_the_embedded_store_is_read_without_mlflow_and_listed_without_any_method(registry):
    opening = f"""
        from phevec.modeling.methods import METHODS
        from phevec.modeling.serving.registry import MlflowSettings, Registry
        registry = Registry(MlflowSettings(folder={registry.store.settings.folder!r}))
        assert sum(len(registry.versions(method)) for method in METHODS) == 2
        version = registry.resolve("svd")
    """
    assert not {"mlflow", "numpy", "phevec.modeling.methods.svd"} & modules_after(opening)
    assert "mlflow" not in modules_after(opening, "registry.load(version); registry.attachment(version, 'probes/a')")


def test_reading_creates_no_store_and_a_damaged_one_is_explained(tmp_path):
    settings = MlflowSettings(folder=str(tmp_path))
    assert Registry(settings).versions("svd") == list(tmp_path.iterdir()) == []
    (tmp_path / "mlflow.db").write_text("damaged" * 100)
    with pytest.raises(SetupError, match="cannot be read"):
        Registry(settings).find("svd")


def test_a_model_comes_back_whole(registry, model):
    assert registry.load(registry.resolve("svd")).to_files() == model.to_files()


def test_an_attachment_stays_with_its_own_version(registry):
    registry.attach(registry.resolve("svd/1"), "probes/onset.bin", b"weights")
    assert registry.attachment(registry.resolve("svd/1"), "probes/onset.bin") == b"weights"
    assert registry.attachment(registry.resolve("svd/2"), "probes/onset.bin") is None


def test_a_copied_or_moved_store_uses_only_its_own_files(model, tmp_path):
    def contents(folder):
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    first, copied = tmp_path / "50% of a site", tmp_path / "50% of a site copy"
    original = Registry(MlflowSettings(folder=str(first)))
    with original.run("train", {}) as run:
        version = original.register(model, run)
    original.attach(version, "probes/onset.bin", b"original")
    shutil.copytree(first, copied)
    before = contents(first)

    settings = MlflowSettings(folder=str(copied), experiment="another")
    copy = Registry(settings)
    copy.attach(version, "probes/onset.bin", b"copy")
    with copy.run("train", {}) as run:
        copy.register(model, run)
    assert contents(first) == before
    assert original.attachment(version, "probes/onset.bin") == b"original"

    shutil.rmtree(first)
    assert copy.attachment(version, "probes/onset.bin") == b"copy"
    assert copy.load(version).to_files() == model.to_files()
    library().set_tracking_uri(settings.uri)
    try:
        for name in ("svd@champion", "svd/2"):
            loaded = library().pyfunc.load_model(f"models:/{name}")
            np.testing.assert_array_equal(loaded.predict([CODES]), CodeListEncoder(model).predict([CODES]))
    finally:
        library().set_tracking_uri(None)


def test_a_model_is_plain_files_and_a_newer_format_is_refused(model, registry, tmp_path):
    model.save(tmp_path)
    assert {file.suffix for file in Path(tmp_path).iterdir()} == {".json", ".safetensors"}
    stored = [file for file in Path(registry.store.settings.folder, "artifacts").rglob("model/**/*") if file.is_file()]
    assert "MLmodel" in {file.name for file in stored}
    assert [file.name for file in stored if not is_plain_data(file.name, file.read_bytes())] == []
    description = json.loads((tmp_path / "model.json").read_text())
    assert description["build"]["phecode_map_hash"] == "abc"
    (tmp_path / "model.json").write_text(json.dumps(description | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade phevec"):
        Model.load(tmp_path)


def test_a_registry_of_its_own_takes_three_level_names(registry, model, tmp_path):
    shutil.copy(Path(registry.store.settings.folder, "mlflow.db"), tmp_path / "registry.db")  # to skip its migrations
    own = {"registry_uri": f"sqlite:///{tmp_path}/registry.db", "catalog_schema": "main.phevec"}
    apart = Registry(MlflowSettings(folder=registry.store.settings.folder, **own))
    with apart.run("train", {}) as run:
        version = apart.register(model, run)
    assert version == apart.resolve("main.phevec.svd@champion") == apart.resolve("models:/main.phevec.svd/1")
    assert apart.load(version).to_files() == model.to_files()
    assert apart.store.client.get_model_version_by_alias("main.phevec.svd", "champion").run_id == version.run_id
    assert registry.store.embedded.versions("main.phevec.svd") == []

    # Unity Catalog's client fetches a source like this, and then deletes what it takes for its own download.
    from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore

    source = apart.store.client.get_model_version("main.phevec.svd", "1").source
    with UcModelRegistryStore._local_model_dir(SimpleNamespace(tracking_uri=apart.store.settings.uri), source, None):
        pass
    assert apart.load(version).to_files() == model.to_files()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"registry_uri": "databricks-uc"}, "needs three-level names"),
        ({"registry_uri": "http://127.0.0.1:1"}, "Set mlflow.tracking_uri too"),
        ({"catalog_schema": "main"}, "catalog_schema"),
    ],
)
def test_a_registry_that_could_not_take_a_model_is_refused_at_once(settings, message):
    with pytest.raises(SettingsError, match=message):
        MlflowSettings.parse(settings)


@pytest.fixture(scope="module")
def saved(registry):
    return str(registry.store.embedded.artifacts(registry.resolve("svd").run_id) / "model")


def test_a_version_passes_unity_catalogs_check_and_takes_every_shape_of_request(saved, model):
    from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore

    UcModelRegistryStore._validate_model_signature(None, saved)
    loaded, days = library().pyfunc.load_model(saved), [date(2010, 1, 1)] * 2
    assert loaded.metadata.get_input_schema().required_input_names() == ["codes"]
    assert loaded.predict(loaded.input_example).shape == (1, model.encoder.dimension)
    expected = CodeListEncoder(model).predict([CODES[:2]])
    for request in (
        [CODES[:2]],
        {"codes": ["e119", "I10"], "vocabulary": "ICD10CM"},
        {"codes": [CODES[:2]], "dates": [days]},
        [{"codes": np.array(CODES[:2]), "dates": np.array(days, "datetime64[ns]"), "sex": np.nan}],
        pd.DataFrame({"person_id": [7], "codes": [CODES[:2]], "dates": [days], "birth_date": pd.Timestamp("1950")}),
    ):
        np.testing.assert_array_equal(loaded.predict(request), expected)


def test_a_version_carries_its_code_under_a_name_of_its_own(saved):
    library().pyfunc.load_model(saved)
    (package,) = Path(saved, "code").iterdir()
    assert package.name != "phevec"
    assert not [file for file in package.rglob("*") if file.is_symlink()]
    assert sum(file.stat().st_size for file in package.rglob("*.py")) < 300_000
    required = {line.partition("==")[0] for line in Path(saved, "requirements.txt").read_text().split()}
    assert "mlflow" in required
    assert not required & {"phevec", "torch", "pyspark", "duckdb"}


@pytest.mark.parametrize(
    "record",
    [
        {"codes": ["ICD10CM:B20"], "dates": ["1987-13-45"]},
        {"codes": ["B20"], "birth_date": "1987-06-05"},
        {"codes": ["ICD10CM:B20"], "sex": ["1987"]},
    ],
)
def test_the_server_neither_logs_nor_repeats_a_bad_request(saved, record, caplog):
    from mlflow.pyfunc import scoring_server

    loaded, body = library().pyfunc.load_model(saved), json.dumps({"dataframe_records": [record]})
    with pytest.raises(library().MlflowException) as caught:
        scoring_server.invocations(body, "application/json", loaded, loaded.metadata.get_input_schema())
    assert caught.value.get_http_status_code() == 400
    assert "Row 0" in (answer := caught.value.serialize_as_json())
    assert not re.search("B20|1987", answer + caplog.text)


def test_an_unforeseen_error_of_a_loaded_model_keeps_its_text_to_itself(saved, monkeypatch):
    loaded = library().pyfunc.load_model(saved)
    monkeypatch.delenv("PHEVEC_DEBUG", raising=False)
    monkeypatch.setattr(loaded._model_impl.model.encoder, "encode", lambda _: int("ICD10CM:B20"))
    with pytest.raises(library().MlflowException, match="Unexpected ValueError") as caught:
        loaded.predict([CODES])
    assert "B20" not in "".join(traceback.format_exception(caught.value))


def test_a_code_list_may_be_undotted_or_lower_case(model):
    exact, loose, other = CodeListEncoder(model).predict([["ICD10CM:E11.9"], ["icd10cm:e119 "], ["ICD10CM:Z99"]])
    np.testing.assert_allclose(exact, loose, atol=1e-6)
    assert not np.allclose(exact, other)


@pytest.mark.parametrize("kind", ["codes", "phecodes", "categories", "lineage"])
def test_a_loosely_spelled_code_reaches_the_model_as_the_warehouse_spells_it(model, kind):
    spellings = {
        "ICD10CM:E119": "ICD10CM:E11.9",  # the only one with a phecode
        "ICD10CM:Z0000": "ICD10CM:Z00.00",
        "icd9proc:8154": "ICD9Proc:81.54",
        "ICD9CM:E8120": "ICD9CM:E812.0",
        "lab:3004501.high": "LAB:3004501.HIGH",
        # Unknown, but with a known parent or a stand-in.
        "ICD10CM:Z0001": "ICD10CM:Z00.01",
        "ICD-10-CM:e1165": "ICD10CM:E11.65",
        "ICD10CM:E11X": "ICD10CM:E11",
    }
    stored = list(spellings.values())
    training = histories_of({1: [("2000-01-01", code) for code in stored[:5]]})
    vocabulary = Vocabulary.fit([training], 1, kind, {stored[0]: ["PHECODE:250.2"]})
    vocabulary = replace(vocabulary, stand_ins={} if kind == "lineage" else {"ICD10CM:E11.65": stored[0]})

    def tokens(histories):
        names = histories.names.take(histories.token).to_pylist()
        return [vocabulary.lineage_of(name) for name in names] if kind == "lineage" else names

    reader = replace(model, vocabulary=vocabulary, encoder=SimpleNamespace(reads_age=False, encode=tokens))
    for loose, exact in spellings.items():
        expected = reader.encode(histories_of({1: [("2000-01-01", exact)]}))
        assert CodeListEncoder(reader).predict([[loose]]) == expected, loose


def test_a_code_list_may_have_numbers_in_any_spelling_of_their_unit_and_an_index_date(model):
    vocabulary = Vocabulary.fit([histories_of({1: [("2000-01-01", "LAB:1.HIGH")]})], 1)
    reader = replace(model, vocabulary=vocabulary, encoder=SimpleNamespace(reads_age=False, encode=lambda seen: seen))
    people = {
        "codes": [["LAB:1.HIGH", "ICD10CM:I10"], ["ICD10CM:I10"], ["LAB:1.LOW"]],
        "dates": [["1970-01-03", "1970-01-02"], ["1970-01-02"], ["1970-01-02"]],
        "values": [[140, None], None, np.array([60.5])],
        "units": [["mg/dL", None], None, np.array([8840])],
        "index_date": ["1970-01-11"] * 3,
    }
    seen = CodeListEncoder(reader).predict(pd.DataFrame(people))
    assert (seen.results.event.tolist(), seen.results.value.tolist()) == ([1, 3], [140, 60.5])
    assert (seen.results.names.to_pylist(), seen.now.tolist()) == (["LAB:1|8840"], [10, 10, 10])


@pytest.mark.parametrize(
    ("people", "message"),
    [
        ([["E11.9"]], "with their vocabulary"),
        ([[]], "one or more codes"),
        (pd.DataFrame({"code": [CODES]}), "needs the column codes"),
        (pd.DataFrame({"codes": [CODES], "dates": [["2010-01-01"]]}), "differ in length"),
        (pd.DataFrame({"codes": [CODES[:1]], "dates": [["01/02/2010"]]}), "2020-12-31"),
        (pd.DataFrame({"codes": [CODES[:1]], "dates": [[1401011200000]]}), "2020-12-31"),
        (pd.DataFrame({"codes": [CODES[:1]], "values": [[1, 2]]}), "values and codes that differ in length"),
        (pd.DataFrame({"codes": [["LAB:1"]], "values": [["high"]]}), "a value that is no number"),
        (pd.DataFrame({"codes": [CODES[:1]], "values": [[1]]}), "no test"),
        (pd.DataFrame({"codes": [CODES[:1]], "dates": [["2010-01-02"]], "index_date": ["2010-01-01"]}), "on or before"),
    ],
)
def test_a_bad_code_list_is_explained(model, people, message):
    with pytest.raises(InputError, match=message):
        CodeListEncoder(model).predict(people)
