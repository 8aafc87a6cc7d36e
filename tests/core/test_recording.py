from datetime import date

import numpy as np
import pandas as pd
import pytest

from phevec.warehouse.recording import Recording


def monthly(first, last, people=1000):
    return {(month.year, month.month): people for month in pd.period_range(first, last, freq="M")}


DECADE = monthly("2010-01", "2020-03")


@pytest.mark.parametrize(
    ("months", "end"),
    [
        pytest.param(DECADE, "2020-03-31", id="a clean stop"),
        pytest.param(DECADE | {(2037, 1): 3000, (2099, 12): 3000, (9999, 12): 1}, "2020-03-31", id="placeholders"),
        pytest.param(DECADE | {(2020, 12): 900}, "2020-03-31", id="a placeholder within the year"),
        pytest.param(DECADE | monthly("2020-05", "2037-01", 20), "2020-03-31", id="mistyped dates in every month"),
        pytest.param(monthly("2019-01", "2020-03", 8) | {(2037, 1): 8}, "2020-03-31", id="a small site"),
        pytest.param(monthly("2010-01", "2017-12") | monthly("2019-06", "2020-03"), "2020-03-31", id="an outage"),
        pytest.param(DECADE | monthly("2021-06", "2021-09"), "2021-09-30", id="a source that resumes"),
    ],
)
def test_a_source_ends_with_its_bulk(months, end):
    found = Recording.of(months)
    assert found.end == found.followed_until == date.fromisoformat(end)


def test_a_thin_last_month_is_history_but_no_follow_up():
    found = Recording.of(DECADE | {(2020, 4): 50})
    assert (found.end, found.followed_until) == (date(2020, 4, 30), date(2020, 3, 31))


def test_a_cohort_that_dwindles_is_followed_to_its_last_month():
    months = {month: round(1000 * 0.97**number) for number, month in enumerate(monthly("2000-01", "2014-12"))}
    assert Recording.of(months).followed_until == date(2014, 12, 31)


def test_a_source_dated_by_year_alone_covers_its_last_year_and_no_more():
    found = Recording.of({(year, 7): 500 for year in range(2010, 2020)})
    assert date(2019, 12, 31) <= found.followed_until < date(2020, 12, 31)


def test_a_few_patients_shifted_over_a_century_are_all_in_the_bulk():
    years = np.random.default_rng(0).integers(2110, 2202, 100)
    months = {(int(year), 1 + number % 12): 1 for number, year in enumerate(years)}
    assert Recording.of(months | {(9999, 12): 2}).end.year == years.max()
