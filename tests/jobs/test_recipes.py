"""The very commands of docs/recipes.md, on a small synthetic site whose truth is known."""

import io
import re
import shlex
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import phevec
from phevec.analytics.multisite.results import files, tables
from phevec.jobs.cli import main
from tests import cdm_edits
from tests.published import published

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
RECIPES = {part.partition("\n")[0]: re.search(r"```sh\n(.*?)```", part, re.S)[1] for part in PAGE.split("\n## ")}
SETTINGS = {
    "preset": "demo",
    "spark.small_data": True,
    "methods.timeline": {"width": 48, "dimension": 32, "steps": 200},
    "evaluate": {"min_train_cases": 20, "min_test_cases": 5, "resamples": 50, "few_labels": []},
    "subtypes.resamples": 5,
}


def hide_diabetes(cdm):
    """Delete every code of diabetes and prediabetes from a quarter of those who have one. Gives those people."""
    rows = cdm_edits.read(cdm, "condition_occurrence")
    is_diabetes = pc.match_substring_regex(rows["condition_source_value"], r"^(\w+:)?(250|E1[013]|790\.?2|R73|362\.?0)")
    hidden = sorted(set(rows.filter(is_diabetes)["person_id"].to_pylist()))[::4]
    is_hidden = pc.and_(is_diabetes, pc.is_in(rows["person_id"], pa.array(hidden)))
    cdm_edits.write(cdm, "condition_occurrence", rows.filter(pc.invert(is_hidden)))
    return set(hidden)


@pytest.fixture(scope="module")
def original(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    undiagnosed = hide_diabetes(phevec.synth(folder / "cdm", persons=4000))
    file = phevec.init(folder, cdm=folder / "cdm", overrides=SETTINGS)
    for job in (phevec.build, phevec.train, phevec.embed):
        job(file)
    return folder, undiagnosed


@pytest.fixture
def follow(original, tmp_path, monkeypatch):
    """Runs a recipe in a site of its own, and gives what each command printed."""
    monkeypatch.chdir(shutil.copytree(original[0], tmp_path / "site"))

    def run(title):
        printed = []
        for line in RECIPES[title].replace("\n ", " ").splitlines():
            program, *words = shlex.split(line, comments=True)
            words, file = (words[:-2], words[-1]) if words[-2] == ">" else (words, None)
            with redirect_stdout(io.StringIO()) as out:
                assert (program, main(words)) == ("phevec", 0), line
            printed.append(out.getvalue())
            if file:
                Path(file).write_text(printed[-1])
        return printed

    return run


def table(name):
    return published(Path("site.toml").resolve(), name)


def having(phecode):
    return set(table("person_phecode").query("phecode == @phecode")["person_id"])


def worklist(printed):
    return pd.read_csv(printed.partition("Worklist: ")[2].strip())


def linked():
    return {
        name.partition("-")[0] for name in re.findall(r'href="\./([^"]+\.html)"', phevec.status().index.read_text())
    }


def test_every_recipe_has_a_test_and_a_disease_is_found_by_name(follow):
    assert all(f'follow("{title}")' in Path(__file__).read_text() for title in RECIPES)
    assert re.search(r"250\.2 +Type 2 diabetes\n", follow("# Recipes")[0])


def test_the_missing_diagnoses_are_those_that_were_deleted(follow, original):
    reviewed = worklist(follow("Find missing diagnoses")[-1])
    found = reviewed["person_id"][reviewed["death_date"].isna()]
    undiagnosed, without_code = original[1], len(table("person")) - len(having("250"))
    assert (len(found), found.isin(having("250")).sum()) == (50, 0)
    assert found.isin(undiagnosed).mean() > 3 * len(undiagnosed) / without_code
    assert linked() == {"phenotyping"}


def test_look_alikes_of_heart_failure_have_the_diseases_that_lead_to_it(follow):
    *_, of_all, of_one = follow("Find patients like these")
    found, ischaemic = worklist(of_all)["person_id"], having("411")
    assert found.tolist() == pd.read_csv("alike.csv")["person_id"].tolist()
    assert (len(found), found.isin(table("cohort")["subject_id"]).sum()) == (50, 0)
    assert found.isin(ischaemic).mean() > 2 * len(ischaemic) / len(table("person"))
    assert Path(re.search("Open: (.*)", of_one)[1]).read_text().count('data-label="Shares"') == 10


def test_controls_are_like_their_cases_and_free_of_the_disease(follow):
    before, after = map(float, re.findall(r"matching +mean ([\d.]+)", follow("Match controls")[1]))
    assert after < min(before / 2, 0.1)
    sets, people = pd.read_csv("sets.csv").dropna(), table("person").set_index("person_id")
    assert set(sets["control_id"]) == set(table("cohort").query("cohort_definition_id == 4")["subject_id"])
    assert sets["case_id"].nunique() > 0.8 * len(having("428"))
    assert sets["case_id"].map(people["sex"]).equals(sets["control_id"].map(people["sex"]))
    onset = table("person_phecode").query("phecode == '428'").set_index("person_id")["first_date"].map(str)
    assert (sets["control_id"].map(onset).fillna("9999") > sets["index_date"]).all()
    assert linked() == {"balance"}


def test_a_study_foretells_death_and_its_highest_risks_are_reviewed(follow):
    printed = follow("Predict an outcome")
    aurocs = {tuple(line.split()[:2]): float(line.split()[2]) for line in printed[2].splitlines()[2:]}
    assert len(aurocs) == 8
    assert aurocs["death", "timeline"] > 0.65
    reviewed = worklist(printed[-1]).set_index("person_id")
    highest = table("prediction").query("target == 'death@1826'").set_index("person_id")["risk"].nlargest(20)
    assert reviewed.filter(like="risk: Death within 5 years").squeeze().to_dict() == pytest.approx(
        highest.to_dict(), abs=1e-6
    )
    assert reviewed["year_of_birth"].mean() < table("person")["year_of_birth"].mean() - 10
    assert (
        'data-label="Raised by"'
        in Path(re.search("Open: (.*)", printed[-1])[1]).with_name("chart-0001.html").read_text()
    )
    assert linked() == {"study"}


def test_the_members_of_a_subtype_share_a_planted_one(follow):
    printed = follow("Subtype a disease")
    truth = pd.read_parquet("cdm/truth/subtypes.parquet").query("phecode == '153'").set_index("person_id")["subtype"]
    reviewed = worklist(printed[-1])
    assert len(printed[1].splitlines()[2:]) == truth.nunique()
    assert len(reviewed) == reviewed["subtypes"].str.endswith(": subtype 1 of 3").sum() == 20
    assert reviewed["person_id"].map(truth).value_counts().max() >= 17
    assert linked() == {"subtypes"}


def test_a_kit_does_as_well_at_a_like_site(follow):
    assert "Pooled 1 of 1 sites" in follow("Validate elsewhere")[-1]
    result, frozen = files.read(Path("results")), "task == 'phenotyping-hidden' and probe == 'frozen'"
    there, here = (one[tables.PREDICTION].query(frozen)["auroc"].iloc[0] for one in (result, result.reference))
    assert not result.about.is_internal
    assert there > max(0.7, here - 0.06)
    assert "./validation-" in phevec.status("partner").index.read_text()
