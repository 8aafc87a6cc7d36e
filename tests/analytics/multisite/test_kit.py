"""A kit comes from a stranger."""

import json
import pickle
import zipfile
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.multisite.kits import archive
from phevec.analytics.multisite.kits.export import shareable
from phevec.analytics.multisite.kits.kit import Kit, KitDescription
from phevec.analytics.multisite.results.tables import UNKNOWN_CODES
from phevec.analytics.multisite.validation.coverage import CodeCoverage, unread_numbers
from phevec.analytics.multisite.validation.run import plan_for
from phevec.errors import InputError, SettingsError
from phevec.etl.settings import CdmSettings
from phevec.modeling.methods import METHODS
from phevec.modeling.model import Model
from phevec.modeling.training.in_memory import MemoryCorpus
from phevec.modeling.training_profile import TrainingProfile
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from tests.analytics.evaluation.cohorts import data_of
from tests.modeling.methods.corpora import code, day, grouped_people
from tests.modeling.methods.test_contract import assert_close, train, trained
from tests.people import histories_of
from tests.site_results import result_of

FACTS = dict.fromkeys(("site", "model_id", "phecodes", "phecode_map_hash", "population"), "home")


@cache
def files_of(method):
    model = trained(method)
    model = replace(
        model, training_profile=TrainingProfile.of(model.encoder, model.vocabulary, [grouped_people(20, 0)], 0.0)
    )
    description = KitDescription(**FACTS, min_cell_size=11, evaluate={}, subtypes={})
    return Kit(description, model, {}, {}, result_of("home", {"250": 0.7})).to_files()


def written(folder, files):
    (folder / "kit.zip").write_bytes(archive.pack(files)[1])
    return folder / "kit.zip"


def rezipped(kit, change):
    with zipfile.ZipFile(kit) as old:
        files = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(kit, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in change(files).items():
            new.writestr(name, content)
    return kit


def edited(method, name, change):
    values = json.loads(files_of(method)[name])
    change(values)
    return files_of(method) | {name: json.dumps(values).encode()}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_comes_out_of_a_kit_as_it_went_in(tmp_path, method):
    people = grouped_people(5, 1)
    assert_close(Kit.open(written(tmp_path, files_of(method))).model.encode(people), trained(method).encode(people))


@pytest.mark.parametrize("method", METHODS)
def test_rounding_a_models_counts_changes_no_vector(tmp_path, method):
    kit, people = Kit.open(written(tmp_path, files_of(method))), grouped_people(5, 1)
    shared = Kit.open(written(tmp_path, shareable(kit, kit.reference, Disclosure(11)).to_files()))
    assert all(count % 10 == 0 for count in shared.model.vocabulary.people)
    assert_close(shared.model.encode(people), kit.model.encode(people))


@pytest.mark.parametrize("method", ["three-stage", "timeline"])
def test_a_head_with_nothing_to_learn_from_does_not_keep_the_counts_that_it_started_with(method):
    holders = (43, 45, 47, 49)
    people = {n: [(day(2010), code(0, k)) for k, count in enumerate(holders) if n < count] for n in range(49)}
    arrays = train(method, MemoryCorpus({"train": [histories_of(people)]})).encoder.arrays()
    (bias,) = (array for name, array in arrays.items() if name.endswith(("next_year_head.bias", "onset_head.bias")))
    assert len(set(bias[1:4])) < 3


def test_a_kit_that_was_unpacked_for_review_and_zipped_again_is_the_same_kit(tmp_path):
    kit = written(tmp_path, files_of("svd"))
    before = Kit.open(kit).id
    litter = {"my kit/": b"", "my kit/.DS_Store": b"x", "__MACOSX/my kit/._SHA256SUMS": b"x"}
    rezipped(kit, lambda files: {f"my kit/{name}": content for name, content in files.items()} | litter)
    assert Kit.open(kit).id == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files | {"kit.json": files["kit.json"] + b" "}, "kit.json does not match its checksum"),
        (lambda files: {name: files[name] for name in files if "weights" not in name}, "weights.* is missing"),
        (lambda files: files | {"model/model.pkl": b""}, "model.pkl has been added"),
        (lambda files: files | {"../escaped": b""}, "does not belong in a kit"),
        (lambda files: files | {"/escaped": b""}, "does not belong in a kit"),
        (lambda files: {"holiday.jpg": b""}, "is not a phevec kit"),
        (lambda files: files | {"bomb.json": bytes(archive.MAX_TEXT_BYTES)}, "more than 64 MB of text"),
        (lambda files: files | {f"{n}.json": b"" for n in range(archive.MAX_FILES)}, "more than 5,000 files"),
    ],
)
def test_a_changed_zip_is_refused_and_writes_nothing(tmp_path, change, message):
    (tmp_path / "inbox").mkdir()
    kit = rezipped(written(tmp_path / "inbox", files_of("svd")), change)
    with pytest.raises(InputError, match=message):
        Kit.open(kit)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [kit]


@given(st.floats(0, 0.999), st.booleans())
def test_a_kit_with_a_flipped_byte_or_a_lost_end_is_refused_or_intact(tmp_path_factory, where, cut):
    kit_id, content = archive.pack(files_of("svd"))
    place, file = int(where * len(content)), tmp_path_factory.getbasetemp() / "flipped.zip"
    file.write_bytes(content[:place] + (b"" if cut else bytes([content[place] ^ 0x55]) + content[place + 1 :]))
    try:
        opened = Kit.open(file)
    except InputError:
        return
    assert not cut
    assert (opened.id, opened.to_files()["model/weights.safetensors"]) == (
        kit_id,
        files_of("svd")["model/weights.safetensors"],
    )


@pytest.mark.parametrize("name", ["kit.json", "model/model.json", "reference/result.json"])
def test_a_later_format_asks_for_an_upgrade(tmp_path, name):
    with pytest.raises(InputError, match=r"format 99.*Upgrade phevec"):
        Kit.open(written(tmp_path, edited("svd", name, lambda values: values.update(format_version=99))))


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    for name in ("model/weights.safetensors", "probes/onset.safetensors", "subtypes/153.json"):
        with pytest.raises(InputError, match="is damaged"):
            Kit.open(written(tmp_path, files_of("svd") | {name: pickle.dumps(Trap())}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("svd", lambda model: model.update(method="os:system")),
        ("behrt", lambda model: model["settings"].update(layers=10**9)),
        ("behrt", lambda model: model["settings"].update(feed_forward=10**8)),
        ("three-stage", lambda model: model["settings"]["siamese"].update(hidden=10**8)),
        ("lda", lambda model: model["settings"].update(iterations=10**12)),
    ],
)
def test_settings_cannot_name_code_or_ask_for_endless_work(tmp_path, method, change):
    with pytest.raises(InputError, match="its model cannot be used"):
        Kit.open(written(tmp_path, edited(method, "model/model.json", change)))


@pytest.mark.parametrize("loadings", [np.full((25, 5), np.nan, np.float32), np.ones((3, 5), np.float32)])
def test_weights_that_give_no_vector_are_refused(tmp_path, loadings):
    weights = {"model/weights.safetensors": safetensors.numpy.save({"loadings": loadings})}
    with pytest.raises(InputError, match="its model cannot be used"):
        Kit.open(written(tmp_path, files_of("svd") | weights))


def test_a_model_of_drugs_is_not_scored_on_a_build_that_leaves_them_out(tmp_path):
    kit = Kit.open(written(tmp_path, files_of("svd")))
    vocabulary = Vocabulary((UNKNOWN_NAME, "DRUG:1503297", "ICD10CM:I10", "LAB:local/glucose"), (0, 20, 20, 20), {})
    kit = replace(kit, model=replace(kit.model, vocabulary=vocabulary))
    off, on = (CdmSettings(location="cdm", drugs=drugs) for drugs in (False, True))
    with pytest.raises(SettingsError, match=r"Set cdm\.drugs = true, even"):
        kit.require_events(off, ["ICD10CM:I10"])
    assert kit.require_events(on, ["ICD10CM:I10"]) == ["drugs"]
    assert kit.require_events(off, ["DRUG:1125315"]) == []


def test_a_test_that_the_site_measures_in_another_unit_is_named():
    model = SimpleNamespace(encoder=SimpleNamespace(tests=["LAB:1|8840", "LAB:2|8840", "LAB:3|", "LAB:4|8840"]))
    results = [("1.HIGH", "8840", 20), ("2", "8753", 20), ("3", None, 20), ("4", "8753", 10)]
    events = pd.DataFrame(
        {"person_id": person, "vocabulary_id": "LAB", "code": name, "unit": unit, "value": 1.5}
        for name, unit, people in results
        for person in range(people)
    )
    with data_of(code_event=events) as data:
        (note,) = unread_numbers(data, model, Disclosure(11))
    assert "the numbers of LAB:2 in unit 8840. " in note


def coverage_of(known, **events):
    """`events` has the site's codes by vocabulary. Twenty people have each, once."""
    codes = [(name, own) for name, found in events.items() for own in found]
    rows = pd.DataFrame({"code": f"{name}:{own}", "n_events": 20, "n_people": 20} for name, own in codes)
    vocabulary = Vocabulary((UNKNOWN_NAME, *known), (), {})
    return CodeCoverage(
        SimpleNamespace(vocabulary=vocabulary), rows.assign(read_as=rows["code"].map(vocabulary.reading))
    )


def test_unmapped_drugs_are_noted_and_neither_refuse_a_kit_nor_leave_the_site():
    found = coverage_of(["DRUG:1", "ICD10CM:I10"], ICD10CM=["I10"], DRUG=["local/a", "2000000001", "2"])
    assert (found.share, found.shortfall(0.5)) == (0.25, None)
    (note,) = found.unread_kinds(0.5, Disclosure(11))
    assert "only 0% of this site's drugs" in note
    assert [row["code"] for row in found.rows(Disclosure(11))[UNKNOWN_CODES]] == ["DRUG:2"]


@pytest.mark.parametrize(
    ("known", "events", "is_refused"),
    [
        (["DRUG:1", "DRUG:2", "ICD10CM:I10"], {"DRUG": ["1", "2"], "Read": ["G20"]}, True),
        (["DRUG:1", "DRUG:2"], {"DRUG": ["1", "2"], "Read": ["G20"]}, False),
        (["DRUG:1", "ICD10CM:I10"], {"DRUG": ["1"]}, False),
        (["DRUG:1", "ICD10CM:I10"], {"DRUG": ["2"]}, True),
    ],
)
def test_drugs_decide_only_where_the_site_or_the_model_has_nothing_else(known, events, is_refused):
    assert bool(coverage_of(known, **events).shortfall(0.5)) == is_refused


def test_trees_are_fitted_to_a_task_that_the_kit_lacks_only_on_request(tmp_path):
    def planned(method, *names):
        kit = replace(Kit.open(written(tmp_path, files_of(method))), probes={"onset": None})
        plan = plan_for(kit, names, None, kit.local_cohorts({}))
        return [task.name for task in plan.tasks], len(plan.notes)

    assert planned("boosting") == (["onset"], 2)
    assert planned("boosting", "phenotyping") == (["phenotyping"], 0)
    assert len(planned("counts")[0]) == 3


def test_the_encoder_reads_a_code_through_the_sites_own_phecode_map():
    model = trained("boosting")
    names = (*model.vocabulary.names[:-1], "PHECODE:250")
    model = Model.from_files(
        replace(model, vocabulary=replace(model.vocabulary, names=names, kind="lineage")).to_files()
    )
    code = {"vocabulary_id": ["ICD9CM"], "code": ["250.00"]}
    with data_of(phecode_map=pd.DataFrame(code | {"phecode": "250", "direct": True})) as data:
        adapted = CodeCoverage.of(data, model).model
    assert adapted.encode(histories_of({1: [(day(2010), "ICD9CM:250.00")]}))[0, len(names) - 1] > 0


def test_another_site_does_not_take_the_kits_local_drugs_and_tests_for_its_own(tmp_path):
    kit = Kit.open(written(tmp_path, files_of("counts")))
    tokens = ("DRUG:1112807", "DRUG:2000000007", "LAB:local/k.LOW")
    vocabulary = Vocabulary((UNKNOWN_NAME, *tokens), (0, 20, 20, 20), {})
    away = replace(kit, model=replace(kit.model, vocabulary=vocabulary)).at_another_site().model.vocabulary
    assert [away.reading(token) for token in tokens] == ["itself", "unknown", "unknown"]
