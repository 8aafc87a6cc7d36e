"""A reader of the explorer tries to work out the counts that it hides."""

import gzip
import html
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.pages.plots import as_json
from phevec.analytics.subtypes.explorer.division import divisions_of
from phevec.analytics.subtypes.explorer.maps import Maps
from phevec.analytics.subtypes.explorer.page import explorer
from phevec.analytics.subtypes.explorer.redrawing import redrawn
from phevec.analytics.subtypes.rows import result_row
from phevec.analytics.subtypes.shown import ShownAnalysis
from phevec.analytics.subtypes.summary import finding_of, metrics_of
from tests.analytics.subtypes.planted import provenance_of
from tests.analytics.subtypes.small_cells import HOLDERS, SIZES, analysis_of, section_of
from tests.analytics.subtypes.test_explorer import BUILD

# What version 0.1 stored for `analysis_of()`.
FIRST_RELEASE = (Path(__file__).parent / "first_release_section.html.gz").read_bytes()
HIDDEN = {
    (phecode, subtype): min(having, size - having)
    for phecode, counts in HOLDERS.items()
    for subtype, (having, size) in enumerate(zip(counts, SIZES, strict=True))
    if min(having, size - having) < 11
}


def fits_share(text, count, total):
    """A bound is of a small side, or else only a bound. A plain share is within half a step of 5 or 10 points."""
    if not text:
        return True
    shown, true = float(text.strip("<>%")), 100 * count / total
    if text[0] in "<>":
        return true < shown if text[0] == "<" else true > shown
    return (abs(true - shown) <= np.where(total < 100, 5, 2.5)) & (np.minimum(count, total - count) >= 11)


def fits_ratio(text, ratio):
    if not text or text[0] == ">":
        return ratio >= float(text[1:].replace(",", "") or 0)
    shown = float(text.replace(",", ""))
    return abs(ratio - shown) <= 0.5 * 10 ** (np.floor(np.log10(shown)) - 1)


def possible(page):
    """For each hidden cell, every small value that some whole table has which agrees with all the page's figures."""
    spans = [[int(n) for n in text.split(" to ")] for text in re.findall(r"<dt>Cases</dt><dd>(.*?)</dd>", page)]
    sizes = [np.arange(span[0], span[-1] + 1) for span in spans]
    grid = np.ix_(*sizes, *(np.arange(own.max() + 1) for own in sizes))
    size, having = grid[:2], grid[2:]
    found = {}
    table = re.split(r'comorbidities, in figures</summary>|<table class="typical"', page)[1].partition("</table>")[0]
    for row in re.findall(r"<tr.*?>(.*?)</tr>", table, re.S):
        cells = [html.unescape(re.sub("<.*?>", "", cell)).strip() for cell in re.findall(r"<td.*?>(.*?)</td>", row)]
        if not cells:
            continue
        own, phecode, rest = int(cells[0]) - 1, cells[1].split()[-1], 2 - int(cells[0])
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = [having[side] / (size[side] - having[side]) for side in (0, 1)]
            fits = (having[0] <= size[0]) & (having[1] <= size[1]) & fits_ratio(cells[4], odds[own] / odds[rest])
        fits = fits & fits_share(cells[2], having[own], size[own]) & fits_share(cells[3], having[rest], size[rest])
        for side in (0, 1):
            if (phecode, side) in HIDDEN:
                smaller = np.broadcast_to(np.minimum(having[side], size[side] - having[side]), fits.shape)
                found[phecode, side] = {int(value) for value in np.unique(smaller[fits]) if 0 < value < 11}
    return found


def test_the_reader_works_out_most_hidden_counts_of_the_first_releases_page():
    found = possible(gzip.decompress(FIRST_RELEASE).decode())
    assert all(HIDDEN[cell] in values for cell, values in found.items())
    assert 2 * sum(len(values) == 1 for values in found.values()) > len(HIDDEN)


def test_the_reader_can_rule_out_no_small_value_of_any_hidden_count():
    assert possible(section_of(analysis_of())) == {cell: set(range(1, 11)) for cell in HIDDEN}


def test_nothing_that_is_shown_moves_with_a_small_count():
    """So no reader, however clever, gets one from a figure's data, the summary or MLflow."""

    def shown(few):
        holders = {"201": (100, few), "202": (124 - few, 15), "301": (few, 70), "401": (80, 25)}
        # Ten men would enter the adjustment, and seven early deaths move the number at risk to another band.
        analysis = analysis_of(holders, men=(min(few, 9), 0), dead_by_landmark=min(few, 6), later_deaths=few)
        return section_of(analysis, unassigned=few), str(finding_of(analysis, 11)), metrics_of(analysis, 11)

    one, other = shown(1), shown(10)
    assert {"map", "tsne", "enrichment", "survival", "before"} <= set(re.findall(r'data-figure="(\w+)"', one[0]))
    for mine, theirs in zip(one, other, strict=True):
        assert mine == theirs


def test_no_colouring_of_the_map_moves_with_a_few_people_so_none_can_be_taken_from_another():
    """The second subtype is men of site 2. Of the first, a few are men and a few are of site 2."""
    analysis = analysis_of()
    place, is_second = np.arange(sum(SIZES)), analysis.subtype == 2

    def maps(men, visitors):
        people = analysis.cases.people.assign(
            sex=np.where(is_second | np.isin(place, men), "male", "female"),
            site=np.where(is_second | np.isin(place, visitors), "2", "1"),
        )
        shown = ShownAnalysis(replace(analysis, cases=replace(analysis.cases, people=people)), Disclosure(11))
        return as_json(Maps(shown, divisions_of(shown), "").plots())

    nobody = maps([], [])
    assert all(f"{name}: all but fewer than 11" in nobody for name in ("Subtype 1", "Women", "Site 2"))
    assert nobody == maps([0], range(10)) == maps(range(10), [50, 51])
    assert nobody != maps(range(70), [])


def test_a_section_that_the_first_release_stored_is_drawn_again_under_todays_rules():
    analysis = analysis_of()
    (row,) = result_row(analysis, vars(provenance_of(analysis)) | {"page_cell_size": 11}).to_pylist()
    assert "data-page=" not in explorer([row | {"page": FIRST_RELEASE}], "153", "svd/1", BUILD, 11)
    page, fresh = gzip.decompress(redrawn(row)).decode(), section_of(analysis)
    assert possible(page) == {cell: set(range(1, 11)) for cell in HIDDEN}
    for name in ("enrichment", "survival", "before", "onset-age", "choice"):
        figure = rf'data-figure="{name}"><script.*?</script>'
        assert re.search(figure, page)[0] == re.search(figure, fresh)[0]
