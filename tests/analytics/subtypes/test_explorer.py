import gzip
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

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
MARKUP = '<img src=x> & "$x^2$" </script>'
FIGURES = ["tsne", "onset-age", "enrichment", "survival", "pca", "anova", "before", "gained", "choice"]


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
    one_stay, _ = planted_cases((120,), follow_up=0.0, died=False, years_after_onset=0.0)
    return [
        row_of(DISEASE, planted_cases()[0]),
        row_of(Disease("cohort:7", MARKUP), replace(one_stay, later_vectors=np.zeros((120, 50)))),
        row_of(Disease("999", "Rare disease"), planted_cases((7,))[0]),
    ]


@pytest.fixture
def page(rows, open_page):
    return open_page(explorer(rows, "153", "svd/1", BUILD, 11))


def figures_on(page):
    return page.eval_on_selector_all("#disease figure:has(svg)", "found => found.map(figure => figure.dataset.figure)")


def test_a_disease_opens_with_every_figure_and_says_that_it_is_synthetic(page):
    assert figures_on(page) == FIGURES
    assert "Subtypes found" in page.inner_text(".finding")
    assert "Synthetic data" in page.inner_text("header")


def test_names_stay_text_in_cards_tables_and_figures(page):
    assert page.locator(".subtype p").nth(1).inner_text() == MARKUP
    assert MARKUP in page.text_content("[data-figure=enrichment] svg")
    assert page.locator("img").count() == 0


def test_search_opens_another_disease_whose_missing_panels_give_their_reasons(page):
    page.fill("#search", "cohort")
    assert page.locator("#diseases tbody tr:visible").count() == 1
    page.press("#search", "Enter")
    page.wait_for_selector("#disease h2:has-text('cohort:7')")
    assert "No subtypes to rely on" in page.inner_text(".finding")
    assert figures_on(page) == ["tsne", "onset-age", "before", "choice"]
    assert "No case is alive and observed after the landmark" in page.inner_text("#disease")
    assert page.locator("img").count() == 0


def test_a_disease_of_a_few_people_shows_neither_their_number_nor_a_figure(page):
    page.click("text=Rare disease")
    page.wait_for_selector("#disease h2:has-text('Rare disease')")
    assert "<11 cases" in page.inner_text("#disease")
    assert "7" not in page.inner_text("#disease") + page.inner_text("tr[aria-current=true]")
    assert figures_on(page) == []


def test_raising_the_cell_size_withholds_what_was_drawn_before(rows):
    html = explorer([rows[0], rows[2] | {"page_cell_size": 21}], "999", "svd/1", BUILD, 21)
    assert html.count("data-page=") == 1
    assert "smaller minimum cell size: 153" in html


def test_hundreds_of_diseases_fit_in_one_page(rows):
    assert len(rows[0]["page"]) < 40_000
    assert b"<image" not in gzip.decompress(rows[0]["page"])


def test_figures_are_saved_for_print_and_none_survives_from_an_earlier_analysis(tmp_path):
    (tmp_path / "153-survival.png").write_text("earlier")
    row_of(DISEASE, planted_cases((70, 60), died=False)[0], tmp_path)
    expected = {f"153-{name}.{suffix}" for name in FIGURES if name != "survival" for suffix in ("svg", "png")}
    assert {file.name for file in tmp_path.iterdir()} == expected
    with Image.open(tmp_path / "153-tsne.png") as image:
        assert image.info["dpi"][0] == pytest.approx(300, abs=1)
    assert "synthetic data" in (tmp_path / "153-tsne.svg").read_text()
