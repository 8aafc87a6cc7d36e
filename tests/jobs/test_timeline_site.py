"""`timeline` with drugs and measurements, through every command."""

from datetime import date

import pytest

import phevec
from phevec.analytics.multisite.results import tables
from phevec.errors import InputError, NotReady, SettingsError
from phevec.etl.synth.drugs_and_labs import INGREDIENT, TEST
from phevec.jobs.cli import main
from phevec.jobs.context import Context
from phevec.modeling.training.parent import require_adaptable, seen_with
from phevec.split import SplitSettings
from tests import cdm_edits
from tests.published import published

SETTINGS = {
    "method": "timeline",
    "preset": "demo",
    "cdm.drugs": True,
    "cdm.measurements": True,
    "methods.timeline.steps": 150,
    "evaluate.min_train_cases": 20,
    "evaluate.min_test_cases": 11,
    "evaluate.few_labels": [],
    "subtypes.resamples": 5,
}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timeline")
    file = phevec.init(folder, cdm=phevec.synth(folder / "cdm", persons=2500, drugs_and_labs=True), overrides=SETTINGS)
    for job in (phevec.build, phevec.train, phevec.embed):
        job(file)
    phevec.evaluate(file, "outcomes")
    phevec.subtypes(file, ["153"])
    return file


def test_drugs_and_results_move_a_risk_of_diabetes(site):
    events = published(site, "code_event")
    person = events[events["code"] == "E11.9"]["person_id"].mode()[0]
    codes = phevec.explain(site, person, risk="any-diabetes", task="outcomes", top=500).codes
    effect = codes.set_index("code")["effect"]
    assert effect[f"LAB:{TEST}.HIGH"] > effect[f"LAB:{TEST}.NORMAL"]
    assert effect[f"DRUG:{INGREDIENT}"] != 0
    names = codes.set_index("code")["means"]
    assert names["ICD10CM:E11.9"].startswith("Type 2 diabetes mellitus")
    assert names[f"LAB:{TEST}.HIGH"].endswith(": high")
    assert names.notna().all()


def test_a_subtype_and_a_likeness_are_explained_and_no_error_names_the_person(site, capsys):
    assert main(["explain", "--subtype", "153:1", "-c", str(site)]) == 0
    assert main(["explain", "1", "--like", "2", "--top", "3", "-c", str(site)]) == 0
    assert "similarity to the other person" in capsys.readouterr().out
    with pytest.raises(NotReady, match="no subtype 9"):
        phevec.explain(site, subtype="153:9")
    with pytest.raises(InputError, match="no coded event") as refusal:
        phevec.explain(site, 987654321)
    assert "987654321" not in str(refusal.value)


def test_its_kit_needs_no_map_to_read_parents_and_phecodes(site, tmp_path):
    kit = phevec.export(site, tmp_path / "kit.zip").kit
    result = phevec.validate(site, kit, out=tmp_path / "out", tasks=["outcomes"]).result
    assert result[tables.PREDICTION].equals(result.reference[tables.PREDICTION])
    assert set(result[tables.COVERAGE]["read_as"]) >= {"itself", "phecode"}


def test_a_refresh_keeps_the_ranges_and_so_encodes_nobody_else(site):
    before = published(site, "measurement_range")
    cdm = site.parent / "cdm"
    cdm_edits.remove_people(cdm, range(1, 30))
    assert phevec.refresh(phevec.load_site(site, {"checks.max_broken": 0.1})).models[0].n_encoded == 0
    assert published(site, "measurement_range").equals(before)
    assert len(before) == 12


def test_a_partner_adapts_the_kit_and_the_result_is_its_own_model(site, tmp_path):
    kit = phevec.export(site, tmp_path / "kit.zip").kit
    cdm = phevec.synth(tmp_path / "cdm", persons=800, seed=1, drugs_and_labs=True)
    partner = phevec.init(tmp_path, cdm=cdm, overrides=SETTINGS | {"methods.timeline.steps": 10})
    phevec.build(partner)
    assert main(["import", str(kit), "-c", str(partner)]) == 0
    assert main(["train", "--from", "timeline/1", "--set", "methods.timeline.width=8", "-c", str(partner)]) == 0
    context = Context(phevec.load_site(partner))
    parent, child = (context.registry.loaded(f"timeline/{version}").model for version in (1, 2))
    assert (parent.is_foreign, child.is_foreign) == (True, False)
    assert child.ancestors == (parent.build.build_id,)
    assert child.settings.width == parent.settings.width
    assert set(child.vocabulary.names) >= set(parent.vocabulary.names)

    phevec.train(partner, "counts")
    with pytest.raises(SettingsError, match="only a timeline model"):
        phevec.train(partner, parent="counts")
    with pytest.raises(SettingsError, match="no svd model"):
        phevec.train(partner, "svd", parent="timeline")
    resplit = context.warehouse.build.model_copy(update={"split": SplitSettings(salt="another")})
    require_adaptable(context.registry.loaded("timeline/1"), "timeline", context.site, resplit)
    with pytest.raises(InputError, match="would have seen them too"):
        require_adaptable(context.registry.loaded("timeline/2"), "timeline", context.site, resplit)
    earlier = context.warehouse.build.model_copy(update={"as_of": date(2012, 12, 31)})
    assert seen_with(parent, earlier).last_day == parent.build.last_day > earlier.last_day
