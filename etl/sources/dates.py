"""Read dates that were stored as text. The day is the one written, whatever time and zone follow it."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date

from phevec.errors import InputError
from phevec.etl.settings import DateOrder

YEAR_LAST = r"^(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4})(?!\d).*"
_YEAR_FIRST = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?!\d).*"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)(\d{6}|\.0+|[T ].*)?$"
_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
_DAY_MONTH_NAME = rf"^{_WEEKDAY}(\d\d?)(?:ST|ND|RD|TH)?[-/. ]*([A-Z]{{3}})[A-Z]*[-/., ]*(\d{{4}})(?!\d).*"
_MONTH_NAME_DAY = rf"^{_WEEKDAY}([A-Z]{{3}})[A-Z]*[-/. ]*(\d\d?)(?:ST|ND|RD|TH)?[-/, ]+(\d{{4}})(?!\d).*"

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")

_UNSAFE_SPELLINGS = {
    r"(\d\d?[-/.]\d\d?[-/.]|\d\d?[-/ ]?[A-Za-z]{3}[-/ ]?)\d\d([ :].*)?": "two-digit years, whose century is unknown",
    r"\d{5}([.,]\d+)?": "a spreadsheet's day numbers, whose first day is unknown",
    r"-?\d{9,13}(\.\d+)?": "counts of seconds or milliseconds",
}


def require_calendar_dates(values: Iterable[str], place: str) -> None:
    """Refuse a column whose dates are mostly spelled in a way that could only be guessed at."""
    written = [value for value in values if any(character.isdigit() for character in value)]
    for pattern, spelling in _UNSAFE_SPELLINGS.items():
        if sum(bool(re.fullmatch(pattern, value)) for value in written) > len(written) / 2:
            raise InputError(f"The dates in {place} are written as {spelling}. Export them as YYYY-MM-DD.")


def leading_numbers(values: Iterable[str]) -> set[tuple[int, int]]:
    """The two numbers before the year, of each date that is written like 01/02/2020."""
    return {(int(found[1]), int(found[2])) for value in values if (found := re.match(YEAR_LAST, value))}


def shown_order(numbers: set[tuple[int, int]], place: str) -> DateOrder | None:
    """The order that a day over 12 gives away."""
    day_first = any(second <= 12 < first <= 31 for first, second in numbers)
    month_first = any(first <= 12 < second <= 31 for first, second in numbers)
    if day_first and month_first:
        raise InputError(_both_orders(place))
    return "day-first" if day_first else "month-first" if month_first else None


def ambiguous_order(place: str) -> str:
    return (
        f"{place} has dates like 01/02/2020, and the order of day and month is ambiguous. "
        'Set cdm.date_order to "day-first" or "month-first".'
    )


def text_to_date(text: str, order: DateOrder | None, place: str, *, declared: bool) -> str:
    """SQL for the date that the SQL expression `text` spells, or null. `declared`: the user gave the `order`."""
    from phevec.etl.sources.refusal import refuse

    def numbers(pattern: str, year_month_day: str) -> str:
        return f"try_cast(regexp_replace({text}, r'{pattern}', '{year_month_day}') AS date)"

    def named(pattern: str, day_month_year: str) -> str:
        return f"try_to_date(regexp_replace(upper({text}), r'{pattern}', '{day_month_year}'), 'd MMM yyyy')"

    day_first, month_first = numbers(YEAR_LAST, "$3-$2-$1"), numbers(YEAR_LAST, "$3-$1-$2")
    chosen, other = (day_first, month_first) if order == "day-first" else (month_first, day_first)
    if order is None:
        either = f"coalesce({day_first}, {month_first})"
        year_last = f"IF({day_first} != {month_first}, {refuse(ambiguous_order(place))}, {either})"
    elif declared:
        year_last = chosen
    else:
        year_last = f"coalesce({chosen}, IF({other} IS NULL, NULL, {refuse(_both_orders(place))}))"
    return f"""CASE
        WHEN {text} LIKE '____-__-__' OR {text} LIKE '____-__-__ %' THEN try_cast(left({text}, 10) AS date)
        WHEN {text} RLIKE r'{_YEAR_FIRST}' THEN {numbers(_YEAR_FIRST, "$1-$2-$3")}
        WHEN {text} RLIKE r'{_COMPACT}' THEN {numbers(_COMPACT, "$1-$2-$3")}
        WHEN {text} RLIKE r'{YEAR_LAST}' THEN {year_last}
        ELSE coalesce({named(_DAY_MONTH_NAME, "$1 $2 $3")}, {named(_MONTH_NAME_DAY, "$2 $1 $3")})
    END"""


def read_date(text: str, order: DateOrder | None, place: str) -> date | None:
    """As `text_to_date`, in this process."""
    day_first, month_first = _spelled(text, YEAR_LAST, 3, 2, 1), _spelled(text, YEAR_LAST, 3, 1, 2)
    if order is None and day_first and month_first and day_first != month_first:
        raise InputError(ambiguous_order(place))
    year_last = {"day-first": day_first, "month-first": month_first, None: day_first or month_first}[order]
    others = ((_YEAR_FIRST, 1, 2, 3), (_COMPACT, 1, 2, 3), (_DAY_MONTH_NAME, 3, 2, 1), (_MONTH_NAME_DAY, 3, 1, 2))
    return year_last or next(filter(None, (_spelled(text, *spelling) for spelling in others)), None)


def read_dates(texts: Collection[str], order: DateOrder | None, place: str) -> dict[str, date | None]:
    """All the texts of one column, which may show the order of day and month."""
    require_calendar_dates(texts, place)
    order = shown_order(leading_numbers(texts), place) or order
    return {text: read_date(text, order, place) for text in texts}


def _spelled(text: str, pattern: str, *year_month_day: int) -> date | None:
    """The last arguments are the numbers of the pattern's groups."""
    if found := re.match(pattern, text.upper()):
        year, month, day = (found[group] for group in year_month_day)
        with suppress(ValueError):
            return date(int(year), _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(day))
    return None


def _both_orders(place: str) -> str:
    return (
        f"{place} has dates with the day first and dates with the month first. Export them as YYYY-MM-DD, "
        "or set cdm.date_order, which counts the others as unreadable."
    )
