"""Vectors made elsewhere: imported, evaluated, searched and subtyped, and never used before their date."""

import csv
import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import phevec
from phevec.errors import NotReady, SettingsError, Unsupported
from phevec.jobs.cli import main
from phevec.modeling.serving.registry import Registry
from tests import cdm_edits
from tests.cdm_edits import PLANTED_ID
from tests.published import files_holding, manifest, published

CAVEAT = "cannot vouch for what they saw"
DAY = date(2022, 12, 31)
QUICK = {"evaluate.resamples": 50, "evaluate.max_phecodes": 4, "evaluate.few_labels": []}
FIGURE = ["kind", "target", "factor", "level", "against", "name", "value", "lower", "upper"]


def noise(site, days, seed=0):
    people = published(site, "person")["person_id"]
    rows = pd.DataFrame([(one, day) for day in days for one in people], columns=["person_id", "date"])
    return rows.assign(embedding=list(np.random.default_rng(seed).normal(size=(len(rows), 3))))


def figures_of(evaluated, model_id):
    figures = evaluated.figures
    own = figures[(figures["model_id"] == model_id) & ~figures["against"].str.contains("/", na=False)]
    return own[FIGURE].reset_index(drop=True)


@pytest.fixture(scope="module")
def site(new_served_site):
    """`noise/1` has everyone's vector on three days, and on the last day all are alike."""
    site = new_served_site()
    rows = noise(site, [DAY - timedelta(400), DAY, DAY + timedelta(1)])
    rows["embedding"] = [np.ones(3) if day > DAY else vector for day, vector in rows[["date", "embedding"]].values]
    assert CAVEAT in str(phevec.import_vectors(site, rows, name="Noise"))
    return site


@pytest.fixture
def ask(site, capsys):
    def run(query, model="noise"):
        assert main(["sql", query, "--model", model, "--format", "csv", "-c", str(site)]) == 0
        out, err = capsys.readouterr()
        assert (CAVEAT in err) == (model == "noise")
        assert "Spark runs" not in err
        return list(csv.DictReader(io.StringIO(out)))

    return run


def test_searches_take_the_latest_vector_on_or_before_the_day(site, ask):
    for days, used in ((-401, None), (-400, -400), (-1, -400), (0, 0), (900, 1)):
        found = ask(f"SELECT DISTINCT data_through FROM person_embedding_as_of(date'{DAY + timedelta(days)}')")
        assert [row["data_through"] for row in found] == ([] if used is None else [str(DAY + timedelta(used))])
    observed = [
        int(row["person_id"]) for row in ask(f"SELECT * FROM person_embedding_as_of(date'{DAY}') WHERE observed")
    ]
    rows = published(site, "external_embedding", "noise/1").query("vector_date == @DAY").set_index("person_id")
    unit = rows["embedding"] / rows["norm"]
    cosines = unit[observed].drop(PLANTED_ID).map(unit[PLANTED_ID].dot)
    nearest = ask(f"SELECT * FROM similar_patients({PLANTED_ID}, 5, date'{DAY}')")
    assert [int(row["person_id"]) for row in nearest] == cosines.nlargest(5).index.tolist()
    assert float(ask(f"SELECT * FROM similar_patients({PLANTED_ID}, 1)")[0]["similarity"]) == pytest.approx(1)
    assert ask(f"SELECT * FROM similar_patients({PLANTED_ID}, 1)", "svd")[0]["model_id"] == "svd/1"
    assert manifest(site).served_model == "svd/1"


@pytest.mark.parametrize(
    "command",
    [
        "embed --model noise",
        "encode people.csv --model noise",
        f"explain {PLANTED_ID} --model noise",
        "export kit.zip --model noise/1",
        "predict onset --model noise",
        "promote noise",
        "rollback noise",
        "train --from noise",
        "evaluate state --model noise",
    ],
)
def test_what_needs_an_encoder_is_refused_with_the_reason(site, capsys, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "people.csv").write_text(f"person_id,index_date\n{PLANTED_ID},{DAY}\n")
    assert main([*command.split(), "-c", str(site)]) == Unsupported.exit_code
    assert "needs an encoder" in capsys.readouterr().err


def test_a_name_is_not_a_methods_and_status_lists_it(site):
    for name in ("svd", "a/1", "../a"):
        with pytest.raises(SettingsError):
            phevec.import_vectors(site, "vectors.csv", name=name)
    assert "noise/1" in str(phevec.status(site))


@pytest.mark.slow
def test_cohorts_are_searched_and_matched_alike_on_both_engines(site, ask):
    phevec.cohort(site, 2, f"SELECT person_id, date'{DAY}' AS cohort_start_date FROM person WHERE person_id % 20 = 0")
    for query in (
        "SELECT subject_id, data_through, model_id FROM cohort_embedding(2)",
        f"SELECT rank, person_id, data_through FROM look_alikes(2, 5, date'{DAY}')",
        "SELECT case_id, control_id, model_id FROM matched_controls(2, by_vector => true) WHERE rank = 1",
    ):
        here = [tuple(row.values()) for row in ask(query)]
        there = [
            tuple("" if cell is None else str(cell) for cell in row)
            for row in phevec.sql(site, query, model="noise").collect()
        ]
        assert sorted(here) == sorted(there) != []
        assert {row[-1] for row in here} - {""} in ({"noise/1"}, {str(DAY)})
    matching = {"cohort": 2, "by_vector": "true"}
    controls = phevec.cohort(site, 3, template="matched_controls", parameters=matching, model="noise")
    assert CAVEAT in str(controls)
    assert CAVEAT in controls.balance.page.read_text()
    assert published(site, "cohort_definition")["served_model_id"].tolist()[-2:] == ["svd/1", "noise/1"]


@pytest.mark.slow
def test_a_models_own_vectors_give_its_figures_on_the_rows_that_have_one_and_later_ones_are_never_used(new_served_site):
    file = new_served_site()
    site = phevec.load_site(file, QUICK)
    people = published(file, "person")["person_id"]
    own = phevec.encode(site, [(one, DAY) for one in people[people % 4 > 0]])[["person_id", "index_date", "embedding"]]
    later = own.dropna().assign(index_date=DAY + timedelta(1), embedding=lambda rows: list(rows["embedding"][::-1]))
    later = pd.concat([later, later.assign(person_id=later["person_id"] // 4 * 4).drop_duplicates("person_id")])
    phevec.import_vectors(site, pd.concat([own, later]), name="back")
    phevec.cohort(site, 1, f"SELECT person_id, date'{DAY}' AS cohort_start_date FROM person")
    both = {"models": ["svd", "back"]}
    runs = {task: phevec.evaluate(site, task, index_date=DAY, **both) for task in ("onset", "outcomes", "phenotyping")}
    runs["similarity"] = phevec.evaluate(site, "similarity", index_date=DAY, **both)
    runs["dies"] = phevec.study(site, "dies", target=1, outcomes=["death"], days=730, **both)
    attrition = published(file, "attrition")
    for task, evaluated in runs.items():
        pd.testing.assert_frame_equal(figures_of(evaluated, "svd/1"), figures_of(evaluated, "back/1"), atol=1e-4)
        for text in (str(evaluated), evaluated.report.read_text()):
            assert all(said in text for said in (CAVEAT, "all of that very day", "back/1 less svd/1")), task
        assert attrition.query("task == @task and reason.str.startswith('no vector of back/1')")["n_removed"].sum() > 30
    assert "no encoder for back/1" in str(runs["phenotyping"])
    assert "no encoder for back/1" in str(runs["similarity"])
    assert (published(file, "evaluation_prediction")["person_id"] % 4 > 0).all()
    with pytest.raises(NotReady, match="no probes"):
        phevec.predict(site, "onset")
    alone = phevec.evaluate(site, "onset", index_date=DAY)
    current = phevec.sql(site, "SELECT DISTINCT analysis_id FROM metric WHERE task = 'onset'").collect()
    assert [row.analysis_id for row in current] == [alone.analysis_id], "other people, so the two are not compared"
    assert Registry(site.mlflow).versions("back") == []


@pytest.mark.slow
def test_the_index_date_defaults_to_one_that_the_vectors_have_and_their_age_is_reported(site):
    quick = phevec.load_site(site, QUICK)
    assert phevec.evaluate(quick, "onset", models=["noise"]).index_date == DAY + timedelta(1)
    assert "a median of 300 days old" in str(phevec.evaluate(quick, models=["noise"], index_date=DAY - timedelta(100)))
    with pytest.raises(Unsupported, match="no vector of noise/1 at the index date"):
        phevec.evaluate(quick, models=["noise"], index_date=DAY - timedelta(401))


@pytest.mark.slow
def test_subtypes_follow_the_build_and_forget_and_prune_reach_the_vectors(new_served_site):
    site = new_served_site()
    phevec.subtypes(site, ["401"])
    own = published(site, "subtype_assignment")
    at_landmarks = phevec.encode(site, list(zip(own["person_id"], own["landmark"], strict=True)))
    later = at_landmarks.dropna(subset="embedding").assign(index_date=date(2030, 1, 1))
    later["embedding"] = list(later["embedding"][::-1])
    phevec.import_vectors(site, pd.concat([at_landmarks, later]), name="back")
    found = phevec.subtypes(site, ["401"], model="back")
    assert CAVEAT in str(found)
    assert CAVEAT in found.explorer.read_text()
    scores = (
        published(site, "stratum_assignment")
        .query("axis == 1")
        .pivot(index="person_id", columns="model_id", values="score")
    )
    assert abs(scores.corr().iloc[0, 1]) > 0.99
    assert not files_holding(site.parent / "mlflow" / "artifacts", "back/1")
    phevec.subtypes(site, ["272"], model="back")
    case = int(published(site, "subtype_assignment").query("phecode == '272'")["person_id"].iloc[0])
    assert CAVEAT in phevec.review(site, [case]).pages[case].read_text()

    departed = int(own["person_id"][0])
    cdm_edits.remove_people(site.parent / "cdm", [departed])
    phevec.build(site, as_of=date(2025, 6, 30))
    assert "phevec subtypes 401 --assign --model back/1" in str(phevec.status(site))
    assert departed not in set(published(site, "external_embedding")["person_id"])
    latest = phevec.sql(site, "SELECT max(data_through) FROM person_embedding", model="back").first()[0]
    assert latest == date(2024, 12, 31), "a build as of a day knows no later vector"
    assert "back/1" in [result.model_id for result in phevec.refresh(site).renewed]

    phevec.forget(site, [PLANTED_ID])
    assert not files_holding(site.parent / "warehouse", PLANTED_ID)
    again = phevec.import_vectors(site, at_landmarks, name="back")
    assert (again.model_id, again.outcomes["forgotten person"], again.outcomes["unknown person"]) == ("back/2", 1, 1)
    assert phevec.prune(site, models=True).models == ("back/1",)
    assert set(published(site, "external_embedding")["model_id"]) == {"back/2"}
    assert set(published(site, "subtype_assignment")["model_id"]) == {"svd/1"}
    phevec.import_vectors(site, name="back", remove=True)
    phevec.prune(site, keep_days=0)
    assert not list((site.parent / "warehouse" / "tables" / "external_embedding").glob("model_id=*/*.parquet"))
    with pytest.raises(NotReady, match="They were removed"):
        phevec.subtypes(site, ["401"], model="back")
