"""Stop a job from inside a Spark query, with a message of ours, without a scan of its own to find the fault."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from phevec.errors import InputError
from phevec.spark import text_of
from phevec.warehouse.table import literal

# Spark's errors quote rows. No row can hold this mark, so only our own words are ever passed on.
_MARK = secrets.token_hex(8)
_UNREADABLE_FILE = re.compile(r"\[FAILED_READ_FILE[\w.]*\] Encountered error while reading file (.+?)\.\s")
_MISSING_FILE = re.compile(r"\[PATH_NOT_FOUND\] Path does not exist: (?:file:)?(.+?)\. SQLSTATE")


def refuse(message: str) -> str:
    """SQL that, when evaluated within `refusals`, raises an InputError."""
    return f"raise_error({literal(f'<{_MARK}>{message}</{_MARK}>')})"


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JError) as error:
        text = text_of(error)
        if found := re.search(f"USER_RAISED_EXCEPTION\\] <{_MARK}>(.*?)</{_MARK}>", text, re.DOTALL):
            raise InputError(found[1]) from None
        if (found := _UNREADABLE_FILE.search(text)) and "OutOfMemoryError" not in text:
            raise InputError(unreadable(unquote(found[1]))) from None
        if found := _MISSING_FILE.search(text):
            raise InputError(
                f"{_without_partition(found[1])} is missing where Spark runs. Put the CDM on S3, in the catalog, or on "
                "a disk that this machine and all of Spark's mount at the same path."
            ) from None
        raise


def unreadable(place: str) -> str:
    table = _without_partition(place)
    return f"{table} cannot be read: it is cut short, damaged or closed to this user. Check it, or export it again."


def _without_partition(place: str) -> str:
    """A partition's folder is named after a value in its rows."""
    return re.sub(r"/[^/=]+=.*", "", place)
