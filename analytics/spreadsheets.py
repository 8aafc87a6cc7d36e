"""Write CSV cells that a spreadsheet leaves as they are."""

import re
from collections.abc import Sequence

# A spreadsheet computes a cell that starts with a sign, and reformats one that starts with a digit. In some
# countries it also starts a new cell after each semicolon.
_NEEDS_APOSTROPHE = re.compile(r"^(?=[\W\d])|(?<=;)(?=\s*[=+\-@\"])")
# From twelve digits it shows a number as 1.2E+11, and saves it so.
_LONG_NUMBER = 10**11


def as_text(cell: str) -> str:
    return _NEEDS_APOSTROPHE.sub("'", " ".join(cell.split()))


def as_ids(ids: Sequence[int]) -> list[str]:
    """Plain numbers if all are short, and otherwise all text."""
    mark = "'" if any(abs(one) >= _LONG_NUMBER for one in ids) else ""
    return [f"{mark}{one}" for one in ids]
