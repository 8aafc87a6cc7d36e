from datetime import date

import pandas as pd
import pytest

from phevec.analytics.evaluation.tasks.index_date import Coverage, year_after
from phevec.errors import SettingsError, Unsupported
from phevec.warehouse.recording import Recording


def recording(first, last, strays=()):
    months = {(month.year, month.month): 1000 for month in pd.period_range(first, last, freq="M")}
    return Recording.of(months | {(year, 12): 1000 for year in strays})


def coverage(last_event, periods, *, strays=(), last_diagnosis=None, as_of=None):
    """Events in every month from 2010, and (start year, end, how many) periods."""
    ends = [date.fromisoformat(end) for _, end, _ in periods]
    counted = {
        "start_year": [start for start, _, _ in periods],
        "end_year": [end.year for end in ends],
        "ends_year": [(end.month, end.day) == (12, 31) for end in ends],
        "n": [count for _, _, count in periods],
        "last": ends,
    }
    events, diagnoses = (recording("2010-01", last, strays) for last in (last_event, last_diagnosis or last_event))
    return Coverage(events, diagnoses, pd.DataFrame(counted), as_of)


@pytest.mark.parametrize(
    ("found", "year"),
    [
        pytest.param(coverage("2020-12-15", [(2010, "2020-12-31", 900)]), 2019, id="whole years"),
        pytest.param(coverage("2020-09-15", [(2010, "2020-09-30", 900)]), 2018, id="an extract in September"),
        pytest.param(coverage("2020-09-15", [(2010, "9999-12-31", 900)]), 2018, id="periods left open"),
        pytest.param(coverage("2020-03-15", [(2010, "2020-12-31", 900)]), 2018, id="events that stop in March"),
        pytest.param(
            coverage("2020-12-15", [(2010, "2020-12-31", 900)], last_diagnosis="2020-03-15"),
            2018,
            id="drugs that go on after the diagnoses",
        ),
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


@pytest.mark.parametrize("period_end", ["2020-12-31", "2099-12-31"])
def test_placeholder_dates_move_no_default(period_end):
    found = coverage("2020-12-15", [(2010, period_end, 900), (2010, "2099-12-31", 5)], strays=(2037, 2099))
    assert found.end == found.history_index(None) == date(2020, 12, 31)
    assert found.forecast_index(None) == date(2019, 12, 31)


@pytest.mark.parametrize(
    ("last_event", "deaths", "year"),
    [
        pytest.param("2015-12-15", ("2016-01", "2034-12"), 2015, id="only deaths, after a survey"),
        pytest.param("2020-03-15", ("2010-01", "2020-12"), 2018, id="a year earlier, every source follows"),
        pytest.param("2020-12-15", ("2010-01", "2014-12"), 2019, id="deaths that ended long ago"),
    ],
)
def test_outcomes_default_to_the_years_end_that_most_sources_follow(last_event, deaths, year):
    found = coverage(last_event, [(2010, "2034-12-31", 900)])
    assert found.forecast_index(None, [recording(*deaths)]) == date(year, 12, 31)


def test_a_chosen_date_needs_a_year_of_diagnoses_and_not_only_of_observation():
    with pytest.raises(SettingsError, match="partly outside the data, which runs from January 2010 to March 2020"):
        coverage("2020-03-15", [(2010, "2020-12-31", 900)]).forecast_index(date(2019, 12, 31))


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
