"""The people whom an erasure request names."""

import re
from collections.abc import Iterable
from pathlib import Path

from phevec.errors import InputError

MAX_PEOPLE = 1_000_000
_ID = re.compile(r"([+-]?\d{1,19})(?:\.0+)?")


def read_person_ids(given: Iterable[int | str], file: str | Path | None) -> frozenset[int]:
    """Those in `given` and in `file`, which has one id per line."""
    ids = {_parse(str(value), f"Id number {place}") for place, value in enumerate(given, 1)}
    ids |= _read_ids(Path(file)) if file else set()
    if not 0 < len(ids) <= MAX_PEOPLE:
        raise InputError(f"Name between 1 and {MAX_PEOPLE:,} people, as arguments or with --file.")
    return frozenset(ids)


def _read_ids(file: Path) -> set[int]:
    """Lines up to a header that says person_id are skipped. Nothing else is: no request may be lost silently."""
    try:
        lines = [line.strip(" \t,;\"'") for line in file.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeDecodeError):
        raise InputError(f"{file} cannot be read. Give a UTF-8 text file with one person_id per line.") from None
    headers = [number for number, line in enumerate(lines, 1) if line.lower() in ("person_id", "subject_id")]
    first = headers[0] if headers and not any(map(_ID.fullmatch, lines[: headers[0]])) else 0
    return {_parse(line, f"Line {number} of {file}") for number, line in enumerate(lines, 1) if line and number > first}


def _parse(text: str, place: str) -> int:
    found = _ID.fullmatch(text.strip())
    if found is None or not -(2**63) <= int(found[1]) < 2**63:
        raise InputError(f"{place} is not one person_id, a whole number of up to 19 digits. Nobody was erased.")
    return int(found[1])
