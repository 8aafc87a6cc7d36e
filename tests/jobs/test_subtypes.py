import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import phevec
from benchmarks import subtypes as controls
from phevec.errors import InputError, NotReady, SettingsError
from phevec.jobs.context import Context
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.tables.subtypes import LISTS, STRATUM_LISTS

SETTINGS = {"subtypes.min_cases": 50, "subtypes.max_cases": 100, "subtypes.resamples": 5, "subtypes.max_components": 4}
# Five people who enter the cohort on the day of their first code, and one who enters it before any.
COHORT = """
    SELECT person_id AS subject_id, min(event_date) AS cohort_start_date
    FROM code_event WHERE person_id <= 5 GROUP BY ALL
    UNION ALL
    (SELECT person_id, min(start_date) FROM observation_period JOIN code_event USING (person_id) WHERE person_id > 5
     GROUP BY person_id HAVING year(min(event_date)) > year(min(start_date)) ORDER BY person_id LIMIT 1)
"""


def rows(site, query):
    return phevec.sql(site, query).toPandas()


@pytest.fixture(scope="module")
def first(new_served_site):
    file = new_served_site()
    site = phevec.load_site(file, SETTINGS)
    phevec.cohort(site, 7, COHORT, name="Early entrants")
    result = phevec.subtypes(site, ["Colorectal cancer", "401.1", "071"], cohort=7, outcomes=["phecode:428"])
    return SimpleNamespace(
        file=file,
        site=site,
        result=result,
        truth=pd.read_parquet(file.parent / "cdm" / "truth" / "subtypes.parquet"),
        analyses=rows(site, "SELECT * FROM subtype_analysis").set_index("phecode"),
        assigned=rows(site, "SELECT * FROM subtype_assignment ORDER BY phecode, person_id"),
    )


def test_the_planted_subtypes_are_recovered_in_the_view(first):
    both = first.assigned.query("phecode == '153'").merge(first.truth, on=["phecode", "person_id"])
    assert len(both) == first.analyses.loc["153", "n_cases"]
    assert adjusted_rand_score(both["subtype_x"], both["subtype_y"]) >= 0.7
    assert not both["flagged"].any()
    assert "153 Colorectal cancer: subtypes" in str(first.result)


def test_every_list_has_its_view(first):
    counts = " UNION ALL ".join(f"SELECT count(*) AS n FROM subtype_{name} WHERE phecode = '153'" for name in LISTS)
    assert (rows(first.site, counts)["n"] > 0).all()


def test_a_disease_without_subtypes_has_strata_with_their_views_and_template(first):
    counts = " UNION ALL ".join(f"SELECT count(*) AS n FROM stratum_{name}" for name in STRATUM_LISTS)
    assert (rows(first.site, counts)["n"] > 0).all()
    strata = rows(first.site, "SELECT * FROM stratum_assignment WHERE axis = 1")
    assert set(strata["phecode"]) == {"401.1"}
    assert len(strata) == first.analyses.loc["401.1", "n_cases"]
    assert strata.sort_values("score")["stratum"].is_monotonic_increasing
    made = phevec.cohort(first.site, 9, template="stratum_members", parameters={"phecode": "401.1", "stratum": "3"})
    members = rows(first.site, "SELECT * FROM cohort WHERE cohort_definition_id = 9")
    assert set(members["subject_id"]) == set(strata.query("stratum == 3")["person_id"])
    assert "not a subtype" in str(made)


def test_a_phecode_that_nobody_has_is_neither_stored_nor_served(first):
    assert "071" not in {*first.analyses.index, *first.result.findings}
    assert "071" not in str(phevec.status(first.site))


def test_a_mixture_of_diseases_is_recovered_and_with_shuffled_codes_has_no_subtypes(first, monkeypatch):
    monkeypatch.setattr(controls, "FEWEST", 150)
    monkeypatch.setattr(controls, "MOST", 200)
    monkeypatch.setattr(controls, "LEAST_SHARE", 0.2)
    context = Context(first.site)
    with context.warehouse.connect() as db:
        members = next(controls.mixtures(db, 0, overlap=False))
        real, shuffled = (
            controls.subtypes_of(*controls.cases_of(db, context.model().model, members, shuffled=shuffled))
            for shuffled in (False, True)
        )
    assert adjusted_rand_score(members["phecode"], real) > 0.9
    assert set(shuffled) == {1}


def test_a_common_disease_is_fitted_on_a_sample_and_everyone_is_assigned(first):
    hypertension = first.analyses.loc["401.1"]
    assert hypertension["n_described"] == 100
    assert (first.assigned["phecode"] == "401.1").sum() == hypertension["n_cases"] > 200


def test_too_few_cases_are_flagged_and_written_and_a_member_without_events_is_counted(first):
    assert first.analyses.loc["cohort:7", ["name", "n_cases", "n_assigned"]].tolist() == ["Early entrants", 6, 5]
    assert first.assigned.query("phecode == 'cohort:7'")["verdict"].tolist() == ["too-few-cases"] * 5


def test_assigning_keeps_the_stored_subtypes_whatever_the_settings(first):
    other = phevec.load_site(first.site, {"subtypes.count": 5, "subtypes.landmark_years": 3})
    result = phevec.subtypes(other, ["153"], assign=True)
    again = rows(
        other,
        "SELECT a.*, fitted_by FROM subtype_assignment a JOIN subtype_analysis USING (analysis_id) "
        "ORDER BY a.phecode, person_id",
    )
    columns = ["phecode", "person_id", "subtype", "probability", "landmark", "label"]
    pd.testing.assert_frame_equal(again[columns], first.assigned[columns])
    assert set(again.query("phecode == '153'")["fitted_by"]) == {first.analyses.loc["153", "analysis_id"]}
    assert result.explorer.read_text().count("data-page=") == 3
    compared = rows(other, "SELECT outcome FROM subtype_outcome_test WHERE phecode = '153'")
    assert {"death", "phecode:428"} <= set(compared["outcome"])


def test_a_sparse_model_works_and_does_not_displace_the_served_one(first):
    phevec.train(first.site, "counts")
    result = phevec.subtypes(first.site, ["153", "695.42"], model="counts")
    assert len(result.findings["153"].labels) == 3
    assert result.explorer != first.result.explorer
    shown = rows(
        first.site, "SELECT DISTINCT phecode, model_id FROM subtype_assignment WHERE phecode IN ('153', '695.42')"
    )
    assert dict(shown.values) == {"153": "svd/1", "695.42": "counts/1"}


def test_a_subtype_is_explained_by_codes_that_enough_members_have(first):
    members = (first.assigned.query("phecode == '153'")["subtype"] == 1).sum()
    codes = phevec.explain(first.site, subtype="153:1", top=1000).codes
    assert codes["share"].min() >= round(11 / members, 2)
    assert codes["effect"].abs().is_monotonic_decreasing
    assert codes["means"].notna().all()
    stricter = phevec.explain(phevec.load_site(first.site, {"min_cell_size": 20}), subtype="153:1", top=1000).codes
    assert set(stricter["code"]) < set(codes["code"])


@pytest.mark.parametrize("person_id", ["1.2", "1e0", "1 OR true", 10**30])
def test_only_a_whole_id_names_a_person(first, person_id):
    with pytest.raises(InputError, match="no coded event"):
        phevec.explain(first.site, person_id)


def test_explaining_a_person_imports_neither_spark_nor_mlflow(first):
    script = "import sys, phevec; print(phevec.explain(sys.argv[1], 1)); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, first.file], text=True)
    assert "similarity to their own vector" in output
    assert not {"pyspark", "mlflow", "phevec.etl.build"} & set(output.split())


def test_the_mixtures_are_kept_with_the_model(first):
    registry = Registry(first.site.mlflow)
    assert "153.json" in registry.attachments(registry.resolve("svd"), "subtypes")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, SettingsError, "Name a phecode"),
        ({"phecodes": ["071"]}, InputError, "no case of 071"),
        ({"phecodes": ["153"], "outcomes": "stroke"}, SettingsError, "no outcome 'stroke'"),
        ({"phecodes": ["153"], "outcomes": ["cohort:8"]}, SettingsError, "nobody in cohort 8"),
        ({"cohort": 8}, InputError, "Cohort 8 has no members"),
        ({"phecodes": ["250.2"], "assign": True}, NotReady, "without --assign"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(first, arguments, error, message):
    with pytest.raises(error, match=message):
        phevec.subtypes(first.site, **arguments)


@pytest.mark.slow
def test_all_takes_every_phecode_with_enough_cases_and_assigns_every_stored_one(first):
    site = phevec.load_site(first.site, {"subtypes.min_cases": 450, "subtypes.max_cases": 450})
    common = set(rows(site, "SELECT phecode FROM person_phecode GROUP BY phecode HAVING count(*) >= 450")["phecode"])
    assert len(common) > 2
    assert set(phevec.subtypes(site, every=True).findings) == common
    assert set(phevec.subtypes(site, every=True, assign=True).findings) >= common | {"153", "cohort:7"}
