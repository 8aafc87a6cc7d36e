import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from phevec.analytics.pages.palette import PALETTE, colour
from phevec.analytics.subtypes.analysis import analyse
from phevec.analytics.subtypes.cases import Disease
from phevec.analytics.subtypes.explorer.page import explorer
from phevec.analytics.subtypes.explorer.section import section
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.split import SplitSettings
from phevec.warehouse.manifest import Build
from tests.analytics.subtypes.planted import CATALOGUE, DISEASE, planted_cases, provenance_of

SETTINGS = SubtypeSettings(resamples=5, max_components=4)
BUILD = Build(build_id="b", split=SplitSettings(), phecodes="1.2", phecode_map_hash="h", synthetic=True)
MARKUP = '=<a href="x">b</a> &amp; $x^2$ </script>'
FIGURES = [
    *("map", "tsne", "outcome-death", "enrichment", "onset-age", "survival"),
    *("before", "gained", "pca", "anova", "choice", "stability"),
]


def row_of(disease, cases, folder=None):
    catalogue = CATALOGUE.replace({"Heart failure": MARKUP, "digestive": MARKUP})
    analysis = analyse(disease, cases, catalogue, SETTINGS)
    return {
        "phecode": disease.phecode,
        "name": disease.name,
        "build_id": "b",
        "verdict": analysis.verdict.outcome,
        "flagged": analysis.verdict.flagged,
        "n_subtypes": analysis.mixture.count,
        "n_cases": len(cases),
        "profile": analysis.profiles.to_dict("records"),
        "page": section(analysis, provenance_of(analysis), folder),
        "page_cell_size": 11,
    }


@pytest.fixture(scope="module")
def rows():
    one_stay, _ = planted_cases((240,), follow_up=0.0, died=False, years_after_onset=0.0, in_stay=True)
    severity = np.random.default_rng(1).normal(size=240)
    continuum = replace(
        one_stay,
        people=one_stay.people.assign(died_in_stay=severity > 0.8),
        vectors=one_stay.vectors + 8 * np.outer(severity, np.eye(50)[1]) + 4 * one_stay.vectors * np.eye(50)[2],
        later_vectors=np.zeros((240, 50)),
    )
    cases, group = planted_cases()
    cases = replace(cases, people=cases.people.assign(sex=np.where(group == 0, "female", cases.people["sex"])))
    return [
        row_of(DISEASE, cases),
        row_of(Disease("cohort:7", MARKUP), continuum),
        row_of(Disease("008", "Rare disease"), planted_cases((7,))[0]),
    ]


@pytest.fixture
def page(rows, open_page):
    return open_page(explorer(rows, "153", "svd/1", BUILD, 11))


def settle(page):
    page.wait_for_selector("#disease[aria-busy=false]")


def figures_on(page):
    settle(page)
    return page.locator("#disease figure:has(svg):visible").evaluate_all("all => all.map(one => one.dataset.figure)")


def drawn(page, figure, expression):
    """Of each trace that Plotly was given."""
    settle(page)
    return page.locator(f"[data-figure={figure}] .canvas").evaluate(f"one => one.data.map(trace => {expression})")


def hover_over(page, mark):
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    return " ".join(
        page.wait_for_selector(".hovertext text").evaluate("one => [...one.children].map(x => x.textContent)")
    )


def test_a_disease_opens_with_every_figure_and_fits_a_phone(page):
    assert figures_on(page) == FIGURES
    assert "Subtypes found" in page.inner_text(".finding")
    assert "Synthetic data" in page.inner_text("header")
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("[data-figure=stability] svg[width='332']").first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_names_stay_text_in_cards_labels_hovers_and_saved_files(page, saved):
    assert page.locator(".subtype p").nth(1).inner_text() == MARKUP
    page.get_by_label("Subtype 2", exact=True).click()
    settle(page)
    volcano = page.locator("[data-figure=enrichment]")
    assert MARKUP[:30] in volcano.locator(".annotation").first.text_content()
    highest = min(
        volcano.locator(".trace[style*='opacity: 0.8'] .point").all(), key=lambda one: one.bounding_box()["y"]
    )
    assert re.match(rf"{re.escape(MARKUP)} \(428\) Subtype 2: \d+%, against", hover_over(page, highest))
    assert page.locator("#disease a").count() == 0

    name, text = saved(volcano.get_by_text("Save SVG"))
    assert name == "153-enrichment.svg"
    assert f"Subtype 2: {MARKUP}" in text
    assert "Colorectal cancer (153), group 2 picked, synthetic data" in text
    name, table = saved(page.locator(".scroll:has(.typical) + .bar button"))
    assert name == "153-comorbidities.csv"
    assert [row[:3] for row in table] == [["Subtype", "Comorbidity", "Phecode"], ["'2", f"'{MARKUP}", "'428"]]
    assert re.fullmatch(r"\d+%", table[1][3])
    assert saved(page.get_by_text("Save CSV").first)[1][1][:3] == ["'008", "Rare disease", "<11"]


def test_the_map_is_coloured_by_choice_and_a_picked_subtype_filters_every_panel(page):
    def fills():
        return {colour for colour in drawn(page, "map", "trace.fillcolor") if colour}

    assert fills() == {colour(0), colour(1), colour(2)}
    assert re.search(
        r"\d+ to \d+ cases.*Median age", hover_over(page, page.locator("[data-figure=map] .js-fill").first)
    )
    seen = [fills()]
    for colouring in ("age", "sex", "site", "density"):
        page.get_by_label("Colour by").select_option(colouring)
        assert fills() not in seen
        seen.append(fills())
        assert ("Women" in page.inner_text("[data-figure=map] .key")) == (colouring == "sex")

    page.get_by_label("Colour by").select_option("subtype")
    page.locator(".subtype").nth(2).click()
    strong = "trace.opacity > 0.1 && (trace.fillcolor ?? trace.line?.color ?? trace.marker.line.color)"
    for figure in ("map", "tsne", "outcome-death", "enrichment", "onset-age", "survival", "before", "gained", "pca"):
        assert set(drawn(page, figure, strong)) & set(PALETTE) <= {colour(2)}, figure
        assert False in drawn(page, figure, strong), figure
    assert colour(2) in drawn(page, "survival", strong)
    assert all("3" in groups for groups in page.locator("td.group:visible").all_inner_texts())
    page.get_by_role("button", name="All", exact=True).click()
    assert all(drawn(page, "survival", strong))


def test_the_volcano_plot_zooms_and_resets(page):
    volcano = page.locator("[data-figure=enrichment]")

    def width():
        return volcano.locator(".canvas").evaluate("one => one.layout.xaxis.range[1] - one.layout.xaxis.range[0]")

    whole = width()
    volcano.scroll_into_view_if_needed()
    box = volcano.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 3 * box["width"] / 4, box["y"] + 200, steps=3)
    page.mouse.up()
    assert width() == pytest.approx(whole / 4, rel=0.02)
    volcano.get_by_text("Reset").click()
    assert width() == pytest.approx(whole)
    volcano.get_by_label("Zoom in").click()
    assert width() == pytest.approx(0.6 * whole)


def test_search_opens_a_disease_whose_strata_are_marked_as_cuts_and_whose_missing_panels_give_reasons(page):
    page.fill("#search", "cohort")
    assert page.locator("#diseases tbody tr:visible").count() == 1
    page.press("#search", "Enter")
    page.wait_for_selector("#disease h2:has-text('cohort:7')")
    own = ["outcome-death-in-stay", "enrichment", "onset-age"]
    assert figures_on(page) == ["map", "tsne", *(f"axis1-{name}" for name in own), "before", "choice"]
    text = page.inner_text("#disease")
    for part in ("No separate groups", "cuts through a continuum, not subtypes", "Description, not a forecast"):
        assert part in text
    assert "No case is alive and observed after the landmark" in text
    assert "Subtype 1" not in text
    first = drawn(page, "map", "trace.fillcolor")
    page.get_by_label("Divide the cases by").select_option("axis2")
    assert figures_on(page)[2:5] == [f"axis2-{name}" for name in own]
    assert drawn(page, "map", "trace.fillcolor") != first

    page.fill("#search", "rare")
    page.click("text=Rare disease")
    page.wait_for_selector("#disease h2:has-text('Rare disease')")
    assert "<11 cases" in page.inner_text("#disease")
    assert "7" not in page.inner_text("#disease") + page.inner_text("tr[aria-current=true]")
    assert figures_on(page) == []


def test_raising_the_cell_size_withholds_what_was_drawn_before(rows):
    html = explorer([rows[0], rows[2] | {"page_cell_size": 21}], "008", "svd/1", BUILD, 21)
    assert html.count("data-page=") == 1
    assert "smaller minimum cell size: 153" in html


def test_hundreds_of_diseases_fit_in_one_page(rows):
    assert len(rows[0]["page"]) < 20_000
    many = [rows[0] | {"phecode": str(number)} for number in range(300)]
    html = explorer(many, "0", "svd/1", BUILD, 11)
    assert (html.count("data-page="), html.count('data-figure="map"')) == (300, 1)


def test_figures_are_saved_for_print_and_none_survives_from_an_earlier_analysis(tmp_path):
    (tmp_path / "153-survival.png").write_text("earlier")
    row_of(DISEASE, planted_cases((70, 60), died=False)[0], tmp_path)
    expected = {
        f"153-{name}.{suffix}"
        for name in FIGURES
        if name not in ("survival", "outcome-death")
        for suffix in ("svg", "png")
    }
    assert {file.name for file in tmp_path.iterdir()} == expected
    with Image.open(tmp_path / "153-tsne.png") as image:
        assert image.info["dpi"][0] == pytest.approx(300, abs=1)
    assert "synthetic data" in (tmp_path / "153-tsne.svg").read_text()
