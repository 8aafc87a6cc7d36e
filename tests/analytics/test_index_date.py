from datetime import date

import pandas as pd
import pytest

from phevec.analytics.tasks.index_date import Coverage, year_after
from phevec.analytics.tasks.source import day_of
from phevec.errors import SettingsError, Unsupported


def coverage(last_event, periods, *, stray=None, as_of=None):
    """Events in every month from 2010, and (start year, end, how many) periods."""
    months = [(day_of(month.date()), 1000) for month in pd.date_range("2010-01-01", last_event, freq="MS")]
    months += [(day_of(date.fromisoformat(stray)), 2)] if stray else []
    ends = [date.fromisoformat(end) for _, end, _ in periods]
    counted = {
        "start_year": [start for start, _, _ in periods],
        "end_year": [end.year for end in ends],
        "ends_year": [(end.month, end.day) == (12, 31) for end in ends],
        "n": [count for _, _, count in periods],
        "last": [day_of(end) for end in ends],
    }
    return Coverage(pd.DataFrame(months, columns=["first", "n"]), pd.DataFrame(counted), as_of)


@pytest.mark.parametrize(
    ("found", "year"),
    [
        pytest.param(coverage("2020-12-15", [(2010, "2020-12-31", 900)]), 2019, id="whole years"),
        pytest.param(coverage("2020-09-15", [(2010, "2020-09-30", 900)]), 2018, id="an extract in September"),
        pytest.param(coverage("2020-09-15", [(2010, "9999-12-31", 900)]), 2018, id="periods left open"),
        pytest.param(coverage("2020-12-15", [(2010, "2099-12-31", 900)], stray="2090-12-01"), 2019, id="a stray date"),
        pytest.param(
            coverage("2020-12-15", [(2010, "2020-12-31", 900)], as_of=date(2016, 6, 1)), 2014, id="built as of a date"
        ),
        pytest.param(
            coverage("2012-12-15", [(2010, "2011-12-31", 600), (2011, "2012-12-31", 400)]), 2011, id="two panels"
        ),
        pytest.param(
            coverage("2020-12-15", [(2010, "2020-08-01", 900), (2010, "2020-12-31", 200)]),
            2018,
            id="periods that end at the last contact",
        ),
    ],
)
def test_the_default_is_the_last_years_end_with_a_year_of_follow_up(found, year):
    assert found.forecast_index(None) == date(year, 12, 31)


def test_single_stays_support_no_forecast():
    with pytest.raises(Unsupported, match="a year of follow-up"):
        coverage("2010-12-15", [(2010, "2010-03-20", 900), (2010, "2011-01-03", 20)]).forecast_index(None)


@pytest.mark.parametrize("chosen", [date(2009, 12, 31), date(2020, 1, 1), date(2030, 1, 1), date.max])
def test_an_index_date_outside_the_data_says_so(chosen):
    with pytest.raises(SettingsError, match="outside the data, which runs from January 2010 to December 2020"):
        coverage("2020-12-15", [(2010, "2020-12-31", 900)]).forecast_index(chosen)


def test_the_year_after_a_leap_day_ends_with_february():
    assert year_after(date(2020, 2, 29)) == date(2021, 2, 28)
    assert year_after(date(2019, 12, 31)) == date(2020, 12, 31)
