"""Stop a job from inside a Spark query, with a message of ours, without a scan of its own to find the fault."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from phevec.errors import InputError
from phevec.warehouse.table import literal

# Spark's errors quote rows. No row can hold this mark, so only our own words are ever passed on.
_MARK = secrets.token_hex(8)
_UNREADABLE_FILE = re.compile(r"\[FAILED_READ_FILE[\w.]*\] Encountered error while reading file (\S+?)\.\s")


def refuse(message: str) -> str:
    """SQL that, when evaluated within `refusals`, raises an InputError."""
    return f"raise_error({literal(f'<{_MARK}>{message}</{_MARK}>')})"


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JError) as error:
        text = str(error)
        if found := re.search(f"USER_RAISED_EXCEPTION\\] <{_MARK}>(.*?)</{_MARK}>", text, re.DOTALL):
            raise InputError(found[1]) from None
        if (found := _UNREADABLE_FILE.search(text)) and "OutOfMemoryError" not in text:
            raise InputError(unreadable(unquote(found[1]))) from None
        raise


def unreadable(place: str) -> str:
    # A partition's folder is named after a value in its rows.
    table = re.sub(r"/[^/=]+=.*", "", place)
    return f"{table} cannot be read: it is cut short, damaged or closed to this user. Check it, or export it again."
