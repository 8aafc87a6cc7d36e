"""Views serve a result about people only while what it was made from holds."""

import shutil
from datetime import date

import pytest
from deltalake import DeltaTable

import phevec
from phevec.analytics.evaluation import risks
from phevec.errors import InputError, NotReady
from phevec.modeling.serving.registry import Registry
from tests import cdm_edits
from tests.published import manifest, published
from tests.served import served_results, stale_results, view

QUICK = {
    "evaluate": {"resamples": 50, "few_labels": [], "phecodes": ["250.2", "401.1"]},
    "subtypes": {"count": 2, "resamples": 5, "min_cases": 20},
}
EVERYTHING = {("vectors", "svd/1", None), ("onset", "svd/1", "250.2"), ("subtypes", "svd/1", "250.2")}
HIGH_RISK = "SELECT * FROM high_risk('250.2') ORDER BY rank"


@pytest.fixture(scope="module")
def original(new_served_site):
    file = new_served_site()
    site = phevec.load_site(file, QUICK)
    cdm_edits.diagnose(file.parent / "cdm", "ICD10CM:E11.9")
    cdm_edits.diagnose(file.parent / "cdm", "ICD10CM:E11.9", date(2024, 6, 1), every=7)
    phevec.refresh(site)
    phevec.cohort(site, 1, template="phecode_cases", parameters={"phecode": "250.2"})
    phevec.evaluate(site, "onset")
    phevec.predict(site, "onset", targets=["250.2"])
    phevec.subtypes(site, ["250.2"])
    return file


@pytest.fixture
def file(original, tmp_path):
    return shutil.copytree(original.parent, tmp_path / "site") / "site.toml"


@pytest.fixture
def site(file):
    return phevec.load_site(file, QUICK)


def test_an_evaluation_changes_no_served_risk_even_after_a_refresh_which_renews_everything(file, site):
    before = view(site, HIGH_RISK)
    explained = phevec.explain(site, before["person_id"][0], risk="250.2").codes
    phevec.evaluate(site, "onset", index_date=date(2023, 12, 31))
    assert phevec.explain(site, before["person_id"][0], risk="250.2").codes.equals(explained)
    assert view(site, HIGH_RISK).equals(before)

    members = published(file, "cohort")["subject_id"].tolist()
    leaving = [*members[:2], before["person_id"][0]]
    reviews = [phevec.review(site, [person]) for person in (members[0], cdm_edits.PLANTED_ID)]
    cdm_edits.remove_people(file.parent / "cdm", leaving)
    assert "Cohort 1 lost 2 of its members" in str(phevec.refresh(site))
    assert [review.page.exists() for review in reviews] == [False, True]
    assert (served_results(file), stale_results(file)) == (EVERYTHING, set())
    assert view(site, HIGH_RISK)["risk"][:99].tolist() == pytest.approx(before["risk"][1:].tolist(), rel=1e-4)
    assert published(file, "cohort")["subject_id"].tolist() == members[2:]
    assert published(file, "cohort_definition")["n_removed"].tolist() == [2]


@pytest.mark.slow
def test_a_build_as_of_a_date_serves_nothing_that_saw_later_events_until_the_data_is_back(file, site):
    cohort = published(file, "cohort")
    assert "phevec embed --model svd/1" in str(phevec.build(site, as_of=date(2012, 12, 31)))
    assert (served_results(file), stale_results(file)) == (set(), EVERYTHING)
    with pytest.raises(NotReady, match="on this build"):
        phevec.explain(site, subtype="250.2:1")
    phevec.build(site)
    assert (served_results(file), stale_results(file)) == (EVERYTHING, set())
    assert published(file, "cohort").equals(cohort)


@pytest.mark.slow
def test_a_new_split_stops_a_refresh_and_takes_a_new_model(file, site):
    site = phevec.load_site(site, {"split.salt": "new"})
    assert "[split] settings are not those of the build" in str(phevec.status(site))
    with pytest.raises(InputError, match=r"split\.salt"):
        phevec.refresh(site)
    assert "another split" in str(phevec.build(site))
    assert served_results(file) == set()
    phevec.train(site)
    assert phevec.promote(site).moved
    assert served_results(file) == {("vectors", "svd/2", None), ("onset", "svd/2", "250.2")}
    assert [stale.commands for stale in phevec.status(site).stale] == [("phevec subtypes 250.2 --model svd/2",), (), ()]


def test_a_promoted_model_takes_over_the_risks(file, site):
    people = set(view(site, "SELECT person_id FROM prediction")["person_id"])
    phevec.train(phevec.load_site(site, {"methods.svd.components": 20}))
    phevec.promote(site, force=True)
    assert served_results(file) == EVERYTHING | {("vectors", "svd/2", None), ("onset", "svd/2", "250.2")}
    risks = view(site, "SELECT * FROM high_risk('250.2', top => 9999)")
    assert (set(risks["model_id"]), set(risks["person_id"])) == ({"svd/2"}, people)
    phevec.predict(site, "onset", withdraw=True)
    assert manifest(file).of_kind("risks") == []


@pytest.mark.slow
def test_replacing_a_cohort_withdraws_what_was_fitted_on_its_members(file, site):
    site = phevec.load_site(site, {"evaluate.outcomes.cohorts": [1]})
    phevec.evaluate(site, "outcomes")
    phevec.predict(site, "outcomes", targets=["cohort-1", "any-diabetes"])
    phevec.subtypes(site, cohort=1)
    phevec.cohort(site, 1, template="phecode_cases", parameters={"phecode": "250.2"})
    assert not stale_results(file)
    phevec.cohort(site, 1, template="phecode_cases", parameters={"phecode": "401.1"})
    for job in (phevec.status, phevec.refresh):
        job(site)
        assert stale_results(file) == {("outcomes", "svd/1", "cohort-1"), ("subtypes", "svd/1", "cohort:1")}
        assert set(view(site, "SELECT DISTINCT target FROM prediction")["target"]) == {"250.2", "any-diabetes"}
        assert set(view(site, "SELECT DISTINCT phecode FROM subtype_assignment")["phecode"]) == {"250.2"}
    with pytest.raises(NotReady, match="fitted on other members"):
        phevec.predict(site, "outcomes", targets=["cohort-1"])


def test_every_target_for_everyone_has_a_limit_and_risks_can_be_withdrawn(file, site, monkeypatch):
    monkeypatch.setattr(risks, "MAX_RISKS", 100)
    with pytest.raises(InputError, match=r"limit is 100\. Name those"):
        phevec.predict(site, "onset")
    assert phevec.predict(site, "onset", withdraw=True).targets == ("250.2",)
    assert (len(published(file, "prediction")), manifest(file).of_kind("risks")) == (0, [])


@pytest.mark.slow
def test_a_refresh_assigns_with_the_mixture_that_was_served_even_if_its_job_died_before_keeping_it(
    file, site, monkeypatch
):
    def attach(registry, version, name, content):
        if name.startswith("subtypes/"):
            raise OSError("No space left on device")
        original(registry, version, name, content)

    original = Registry.attach
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
        patch.setattr(Registry, "attach", attach)
        phevec.subtypes(phevec.load_site(site, {"subtypes.count": 3}), ["250.2"])
    before = published(file, "subtype_assignment")["subtype"]
    phevec.refresh(site)
    assert (published(file, "subtype_assignment")["subtype"].equals(before), before.max()) == (True, 3)


@pytest.mark.slow
def test_rows_deleted_by_hand_outdate_everything_when_an_erasure_publishes_their_loss(file, site):
    DeltaTable(file.parent / "warehouse" / "tables" / "code_event").delete("code = 'I10'")
    phevec.forget(site, [3])
    phevec.embed(site)
    assert served_results(file) == EVERYTHING - stale_results(file) == {("vectors", "svd/1", None)}
