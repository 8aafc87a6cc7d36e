import re
from dataclasses import replace

import numpy as np
import pytest

from phevec.analytics.evaluation.comparison.compare import Contender
from phevec.analytics.evaluation.report.page import report
from phevec.analytics.evaluation.report.summary import metrics_of, summary_text
from phevec.analytics.evaluation.tasks.study import AttritionStep, Target
from phevec.warehouse.manifest import Build
from tests.analytics.evaluation.studies import MODEL, QUICK, compared, planted, study_of

pytestmark = pytest.mark.filterwarnings("error")

MARKUP = '<img id="user" src=x> $\\frac$ "'
BUILD = Build(build_id="b", split={}, phecodes="1.2", phecode_map_hash="0", synthetic=True)
ON_CATEGORIES = Contender("svd/2", "svd/2", "svd", "categories")


@pytest.fixture(scope="module")
def comparisons():
    rows, matrices, cases = planted(3000)
    rows["race"] = np.where(np.arange(3000) % 2, MARKUP, "other")
    is_test = (rows["split"] == "test").to_numpy()
    named = {
        Target("250.2", "Type 2 diabetes", "endocrine"): cases["in-vector"],
        Target("401", "Hypertension", "circulatory"): cases["in-counts"],
        Target("999", MARKUP, MARKUP): cases["noise"],
        Target("008", "Scarce in the test split", "rare"): np.where(is_test, np.cumsum(is_test) <= 7, cases["noise"]),
        Target("010", "Tuberculosis", "infectious"): np.zeros(3000, bool),
    }
    settings = QUICK.model_copy(update={"few_labels": (100,), "min_test_cases": 5})
    attrition = [
        AttritionStep("people in the warehouse", 0, 3503),
        AttritionStep("one reason", 500, 3003),
        AttritionStep("another", 3, 3000),
    ]
    study = replace(study_of(rows, named, settings), attrition=attrition)
    return compared(study, matrices | {ON_CATEGORIES: matrices[MODEL][:, 1:]}, settings)


@pytest.fixture(scope="module")
def html(comparisons):
    return report(comparisons, "analysis", BUILD, 11)


def test_a_phecodes_verdict_is_found_by_sorting_or_by_its_name(open_page, html):
    page = open_page(html)
    shown = page.locator("#verdicts-1 tbody tr:visible")
    assert shown.count() == 4
    page.locator("#verdicts-1 th", has_text="AUROC").click()
    assert "diabetes" in shown.first.inner_text()
    page.get_by_label("Search the verdicts").fill("DIABETES type")
    assert shown.locator(".badge").all_inner_texts() == ["Beats both"]
    page.get_by_label("Method", exact=True).select_option("svd/2")
    assert shown.locator(".badge").all_inner_texts() == ["No clear gain"]
    page.get_by_label("Search the verdicts").fill("")
    page.get_by_label("Verdict", exact=True).select_option("worse")
    assert "Hypertension" in shown.inner_text()


def test_a_phecode_is_found_by_number_or_name_and_has_its_curves_beside_the_baselines(open_page, html, saved):
    page = open_page(html)
    search, curves = page.get_by_label("Search the verdicts"), page.locator(".curves")

    def leader():
        """The method that finds half of the cases with the fewest false positives."""
        page.wait_for_selector(".curves[aria-busy=false]")
        traces = curves.locator("[data-figure=roc] .canvas").evaluate("one => one.data.filter(x => x.hovertext)")
        assert len(traces) == 4
        return min(traces, key=lambda trace: np.interp(0.5, trace["y"], trace["x"]))["hovertext"][0]

    search.fill("401")
    assert curves.locator("h3").inner_text() == "Hypertension (401)"
    assert leader().startswith("<b>counts</b>")
    search.fill("diabetes")
    assert leader().startswith("<b>svd</b>")
    name, text = saved(curves.locator("[data-figure=precision-recall]").get_by_text("Save SVG"))
    assert name == "250.2-precision-recall.svg"
    assert {"counts", "demographics", "svd", "Recall"} <= set(text.splitlines())
    heading, *rows = saved(curves.get_by_text("Save CSV"))[1]
    assert heading[:3] == ["Method", "AUROC", "AUROC: 95% interval"]
    assert max(rows, key=lambda row: float(row[1]))[0] == "svd"

    for wanted, said in (
        ("008", "too few test cases"),
        ("tubercul", "It was skipped: no cases"),
        ("zz", "Nothing matches"),
    ):
        search.fill(wanted)
        assert said in curves.inner_text()
        assert curves.locator("figure:visible").count() == 0
    search.fill("")
    page.locator("#verdicts-1 tr:visible", has_text="999").click()
    assert curves.locator("h3").inner_text() == f"{MARKUP} (999)"


def test_the_page_has_every_part_and_no_small_count_and_users_text_stays_text(open_page, html):
    page = open_page(html)
    text = page.locator("body").text_content()
    assert page.locator("figure:has(svg)").count() == 10
    for part in (
        "Synthetic data",
        "Gain from grouping",
        "Subgroups",
        "Tuberculosis no cases",
        "ethnicity, deprivation",
    ):
        assert part in text
    assert page.locator("#user").count() == 0
    assert f"Race {MARKUP}" in text
    assert MARKUP in page.get_by_label("Mean AUROC in each category").text_content()
    assert page.locator("#verdicts-1 tr:visible", has_text="Scarce").locator("td").nth(2).inner_text() == "<15"
    assert page.locator(".attrition td.num").all_inner_texts() == ["3,503", "hidden", "3,000"]
    assert "7000000" not in html


def test_the_summary_names_each_model_and_says_the_data_is_synthetic(comparisons):
    heading, _, *rows = summary_text(comparisons, synthetic=True).splitlines()
    assert heading == "Onset at 2019-12-31, on synthetic data: 4 phecodes scored, 1 skipped."
    assert {row.split()[0] for row in rows} == {"svd/1", "svd/2", "counts/1", "demographics/1"}


def test_each_outcome_has_its_own_headline_and_none_is_averaged(open_page):
    rows, matrices, cases = planted(3000)
    is_test = (rows["split"] == "test").to_numpy()
    named = {
        Target("death", "Death", "death"): cases["in-vector"],
        Target("cohort-7", f"Entry to {MARKUP}", "cohort"): cases["noise"],
        Target("first-rare (x)", "Scarce", "first record"): np.where(is_test, np.cumsum(is_test) <= 10, cases["noise"]),
        Target("emergency-visit", "Emergency visit", "emergency care"): np.zeros(3000, bool),
    }
    (comparison,) = compared(study_of(rows, named, task="outcomes"), matrices)
    aurocs = comparison.figures.query("kind == 'target' and name == 'auroc' and label == 'svd'")["value"]
    page, summary = open_page(report([comparison], "a", BUILD, 11)), summary_text([comparison], synthetic=False)
    for target, auroc in zip(list(named)[:3], aurocs, strict=True):
        assert f"{target.name}: svd has an AUROC of {auroc:.3f}" in page.inner_text(".finding")
        assert re.search(rf"{re.escape(target.name)} +svd/1 +{auroc:.3f}", summary)
    assert "mean auroc" not in (page.inner_text("main") + summary).lower()
    assert "Skipped: Emergency visit, with no cases." in summary

    # Ten cases, where a scored target is known to have ten: `<11` would give them away, as would the Brier score.
    assert page.locator("#verdicts-1 tr", has_text="Scarce").locator("td").nth(2).inner_text() == "<20"
    cells = page.locator(".outcomes tr", has_text="Scarce").locator("td.num").all_inner_texts()
    assert cells[1:3] == ["\N{EN DASH}"] * 2
    logged = metrics_of(comparison, 11)
    assert {"svd/1/death/brier", "svd/1/first-rare__x_/auroc"} <= set(logged)
    assert "svd/1/first-rare__x_/brier" not in logged


def test_a_small_negative_end_of_an_interval_keeps_its_sign(comparisons):
    comparison = replace(comparisons[0])
    figures = comparison.figures
    overall = (figures["kind"] == "difference") & (figures["name"] == "mean_auroc")
    figures.loc[overall, ["value", "lower", "upper", "verdict"]] = -0.01, -0.02, -0.0002, "worse"
    assert "(-0.020 to -0.000)" in summary_text([comparison], synthetic=True)
    page = report([comparison], "analysis", BUILD, 11).replace("\N{MINUS SIGN}", "-")
    assert re.search(r"behind counts</strong>\s+\(-0.010, interval -0.020 to -0.000\)", page)
