"""A date as a caller gives it to a command or its function."""

from datetime import date, datetime
from typing import TypeAlias, overload

from phevec.errors import SettingsError

DateLike: TypeAlias = date | str


@overload
def as_date(value: DateLike, name: str) -> date: ...
@overload
def as_date(value: None, name: str) -> None: ...
def as_date(value: DateLike | None, name: str) -> date | None:
    """ISO text, or anything that prints as it. A timestamp gives the day that is written. `name` is the argument's."""
    try:
        return None if value is None else datetime.fromisoformat(str(value).strip()).date()
    except ValueError:
        raise SettingsError(f"{name} must be a date, or text such as 2020-12-31.") from None
