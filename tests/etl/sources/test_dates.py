import pytest

from phevec.errors import InputError
from phevec.etl.sources.dates import require_calendar_dates
from phevec.etl.sources.tables import DEATH
from tests.etl.cdms import SMALLEST, read, write_tables

THIRD_OF_AUGUST = [
    "2018-08-03",
    "2018-08-03 22:20:52+00:00",
    "2018-08-03T23:30:00-08:00",
    "2018-08-03 05:00:00.000000 UTC",
    "2018/8/3",
    "20180803",
    "03-AUG-2018",
    "03AUG2018:00:00:00",
    "3 August 2018",
    "Aug 3, 2018",
    "Friday, August 3rd, 2018",
]
UNREADABLE = ["2018-02-30", "2018", "2018-08", "yesterday", "NULL", "31/31/2018"]


@pytest.fixture
def dates(spark, tmp_path):
    def of(values, **settings):
        death = "".join(f'{n},"{value}"\n' for n, value in enumerate(values))
        write_tables(tmp_path, **SMALLEST, death=f"person_id,death_date\n{death}")
        return [day for _, day in read(spark, tmp_path, DEATH, "person_id", "date", **settings)]

    return of


def test_a_date_is_read_in_any_plain_spelling_and_never_completed(dates):
    assert dates(THIRD_OF_AUGUST + UNREADABLE) == ["2018-08-03"] * len(THIRD_OF_AUGUST) + [None] * len(UNREADABLE)


def test_a_day_over_twelve_settles_the_order(dates):
    assert dates(["3.8.2018", "25.12.2018 10:00"]) == ["2018-08-03", "2018-12-25"]


def test_it_does_so_from_the_end_of_a_long_file(dates):
    assert dates(["3/8/2018"] * 6000 + ["12/25/2018"])[0] == "2018-03-08"


def test_an_ambiguous_order_gets_a_message_and_a_setting(dates):
    with pytest.raises(InputError, match=r"death\.csv .* ambiguous\. Set cdm\.date_order"):
        dates(["03/08/2018"])
    assert dates(["03/08/2018", "12/25/2018"], date_order="day-first") == ["2018-08-03", None]


@pytest.mark.parametrize(
    ("first", "message"),
    [("2018-01-01", "order of day and month is ambiguous"), ("25/12/2018", "and dates with the month")],
)
def test_a_doubtful_date_far_down_a_file_is_not_guessed_at(dates, first, message):
    with pytest.raises(InputError, match=message):
        dates([first] * 6000 + ["12/25/2018", "03/08/2018"])


@pytest.mark.parametrize(
    ("value", "cause"),
    [("8/3/18", "two-digit"), ("03-AUG-18", "two-digit"), ("43315", "day numbers"), ("1533254400", "seconds")],
)
def test_spellings_that_need_a_guess_are_refused_by_name(value, cause):
    with pytest.raises(InputError, match=cause):
        require_calendar_dates([value, "NULL", "NULL"], "file")
