import re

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


def test_only_an_interactive_page_carries_plotly_and_neither_may_fetch_or_evaluate_text():
    plain, interactive = (
        render("pages/base.html", title="", synthetic=False, min_cell_size=11, interactive=choice)
        for choice in (False, True)
    )
    assert len(plain) < 20_000 < 1_000_000 < len(interactive)
    assert re.search(r"default-src &#39;none&#39;;.* script-src( &#39;sha256-[^&]+&#39;)+;", interactive)
