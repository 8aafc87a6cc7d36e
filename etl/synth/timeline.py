"""The span of the data. Throughout the simulation a day is a number, counted from 1970 as Parquet counts it."""

from datetime import date

import numpy as np

FIRST_YEAR, LAST_YEAR = 2006, 2025
ICD10_FROM = date(2015, 10, 1)
YEAR = 365.25
NEVER = 10**6


def day_of(when: date) -> int:
    return (when - date(1970, 1, 1)).days


# 1 January of every year of the data, and of the year after.
NEW_YEARS = np.array([day_of(date(year, 1, 1)) for year in range(FIRST_YEAR, LAST_YEAR + 2)])
FIRST_DAY, LAST_DAY = int(NEW_YEARS[0]), int(NEW_YEARS[-1]) - 1


def days(years: np.ndarray | float) -> np.ndarray:
    return np.rint(np.multiply(years, YEAR)).astype(int)


def year_number(day: np.ndarray) -> np.ndarray:
    """0 for the first year of the data."""
    return np.searchsorted(NEW_YEARS, day, side="right") - 1
