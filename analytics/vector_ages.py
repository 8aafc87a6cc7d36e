"""How old imported vectors were on the day that they stood for, as a page may say it."""

import numpy as np

from phevec.analytics.disclosure import Disclosure, significant

_TENTHS = 10


def ages_in_words(days: np.ndarray, cells: Disclosure) -> str:
    """To follow "the vectors were". Empty if there are too few to describe."""
    if not cells.describes(len(days) // 2):
        return ""
    if not days.any():
        return "all of that very day"
    median, most = (f"{significant(float(value), 2) if value else 0:,.0f}" for value in np.quantile(days, [0.5, 0.9]))
    usual = "mostly of that very day" if median == "0" else f"a median of {median} days old"
    has_tail = most != median and cells.describes(len(days) // _TENTHS)
    return usual + f", and nine in ten at most {most} days old" * has_tail
