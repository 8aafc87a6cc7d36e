import pytest

from phevec.analytics.pages.charts import chart
from phevec.analytics.pages.page import interval, number, render

MARKUP = '<b id="user">$x^$ & "</title></svg>'


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_figure_is_never_printed_as_a_number(missing):
    assert number(missing) == "\N{EN DASH}"
    assert interval(missing, 0.5) == ""


def test_users_text_stays_text_in_a_title_and_a_chart(open_page):
    with chart(MARKUP, 4, 2) as drawn:
        drawn.figure.subplots().set_title(MARKUP)
        svg = drawn.svg()
    html = render("pages/base.html", title=MARKUP, synthetic=True, min_cell_size=11)
    page = open_page(html.replace("<main>", f"<main>{svg}"))
    assert page.locator("#user").count() == 0
    assert page.title() == page.locator("svg").get_attribute("aria-label") == MARKUP
    assert MARKUP in page.locator("svg").text_content()
    assert "Synthetic data" in page.locator(".notice").inner_text()
