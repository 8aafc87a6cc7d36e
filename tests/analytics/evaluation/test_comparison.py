import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from phevec.analytics.evaluation.comparison.tables import attrition_rows, prediction_rows, result_rows
from phevec.analytics.evaluation.report.findings import StudyFindings
from phevec.warehouse.tables.evaluation import EVALUATION_RESULT
from tests.analytics.evaluation.studies import COUNTS, DEMOGRAPHICS, MODEL, QUICK, compared, people, planted, study_of

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def comparison():
    rows, matrices, cases = planted()
    settings = QUICK.model_copy(update={"few_labels": (40, 400, 100_000)})
    return compared(study_of(rows, cases), matrices, settings)[0]


def test_verdicts_find_where_the_signal_was_planted(comparison):
    outcomes = {verdict.target.id: verdict.outcome for verdict in StudyFindings(comparison).verdicts}
    assert outcomes == {"in-vector": "both", "in-counts": "worse", "in-age": "unclear", "noise": "unclear"}


def test_every_method_is_measured_on_the_same_people(comparison):
    aurocs = comparison.figures.query("kind == 'target' and name == 'auroc'")
    assert len(aurocs) == 12
    assert len(aurocs[["target", "n_cases", "n_controls"]].drop_duplicates()) == 4


def test_a_well_specified_probe_is_calibrated(comparison):
    findings = StudyFindings(comparison)
    for name, ideal in (("calibration_slope", 1), ("calibration_intercept", 0)):
        assert findings.get(MODEL, "target", name, target="in-vector").value == pytest.approx(ideal, abs=0.3)


def test_pairing_makes_a_difference_more_precise_than_its_terms(comparison):
    findings = StudyFindings(comparison)
    alone = findings.get(MODEL, "target", "auroc", target="in-age")
    gain = findings.get(MODEL, "difference", "auroc", target="in-age", against="demographics")
    assert gain.upper - gain.lower < (alone.upper - alone.lower) / 3


def test_written_risks_give_the_reported_auroc_overall_and_in_a_subgroup(comparison):
    rows, _, cases = planted()
    risks = prediction_rows([comparison]).to_pandas().query("model_id == 'svd/1' and target == 'in-vector'")
    test = risks.merge(rows.assign(is_case=cases["in-vector"]))
    assert set(test["split"]) == {"test"}
    findings, old = StudyFindings(comparison), test[test["age"] >= 65]
    whole = findings.get(MODEL, "target", "auroc", target="in-vector")
    subgroup = findings.get(MODEL, "subgroup", "auroc", target="in-vector", factor="age", level="65 and over")
    assert whole.value == pytest.approx(roc_auc_score(test["is_case"], test["risk"]))
    assert subgroup.value == pytest.approx(roc_auc_score(old["is_case"], old["risk"]))
    assert subgroup.n_cases == old["is_case"].sum()


def test_the_few_label_curve_rises_and_ends_with_everyone_labelled(comparison):
    curve = StudyFindings(comparison).select(MODEL, "few-label", "mean_auroc")
    assert list(curve["level"]) == ["40", "400", str(len(comparison.study.split("train", "validation")))]
    assert curve["value"].is_monotonic_increasing


def test_result_rows_keep_the_tables_key(comparison):
    rows = result_rows([comparison]).to_pandas()
    assert not rows.duplicated([name for name in EVALUATION_RESULT.key if name != "analysis_id"]).any()
    assert not ((rows["value"] < rows["lower"]) | (rows["value"] > rows["upper"]) | rows["value"].isna()).any()


def test_chance_wins_among_many_phecodes_earn_no_verdict_on_any_number_of_threads():
    random = np.random.default_rng(0)
    study = study_of(people(1200), {str(number): random.random(1200) < 0.2 for number in range(130)})
    matrices = {MODEL: random.normal(size=(1200, 5)).astype(np.float32)}
    runs = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            runs.append(compared(study, matrices)[0].figures)
    assert runs[0].equals(runs[1])
    tests = runs[0].query("kind == 'difference' and name == 'auroc'")
    assert (tests["p_value"] < 0.05).any()
    assert set(tests["verdict"]) == {"unclear"}


def test_cross_validation_runs_with_and_without_covariates():
    rows, matrices, cases = planted(2000)
    settings = QUICK.model_copy(update={"protocol": "cross-validation"})
    both = compared(study_of(rows.assign(split="test"), cases, settings), matrices, settings)
    assert [comparison.protocol for comparison in both] == ["cross-validation", "cross-validation-no-covariates"]
    with_them, without = map(StudyFindings, both)
    assert with_them.get(COUNTS, "target", "auroc", target="in-age").value > 0.7
    assert without.get(COUNTS, "target", "auroc", target="in-age").value < 0.56
    assert without.get(MODEL, "target", "auroc", target="in-vector").value > 0.8
    assert without.get(DEMOGRAPHICS, "target", "auroc", target="in-age").value > 0.7


def test_a_representation_gets_no_credit_for_what_the_covariates_know():
    rows, random = people(4000), np.random.default_rng(1)
    age = (rows[["age"]].to_numpy(np.float32) - 54) / 15
    study = study_of(rows, {"in-age": random.random(4000) < expit(age[:, 0] - 2)})
    gain = StudyFindings(compared(study, {MODEL: age})[0]).get(
        MODEL, "difference", "mean_auroc", against="demographics"
    )
    assert gain.value == pytest.approx(0, abs=1e-4)


def test_a_target_that_cannot_be_scored_is_skipped_with_its_reason():
    rows = people(1000)
    number, is_test = np.arange(1000), (rows["split"] == "test").to_numpy()
    cases = {"nobody": number < 0, "everybody": number >= 0, "rare": number < 20, "untested": ~is_test & (number < 500)}
    study = study_of(rows, cases | {"fine": number < 500})
    steps = attrition_rows([study]).to_pandas()
    assert dict(steps.loc[steps["skipped"], ["target", "reason"]].to_numpy()) == {
        "nobody": "no cases",
        "everybody": "no controls",
        "rare": "fewer than 30 training cases",
        "untested": "fewer than 10 test cases",
    }
    assert [target.id for target in study.labels.targets] == ["fine"]
