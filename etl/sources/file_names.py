"""Find a CDM's tables by the names of files and folders, whichever filesystem lists them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phevec.errors import InputError
from phevec.etl.sources.tables import CdmTable

_SHARD_NUMBER = r"(?:[._-](?:part[._-]?)?\d+)*"
# A database's schemas, as in dbo.person, or the day of an export.
_QUALIFIER = r"(?:\[?\w+\]?\.)+|\d[\d_-]*[_-]"
DATED = re.compile(r"(?<![^\W_])((19|20)\d\d(\d\d){0,5}|\d{4}(19|20)\d\d|[12]\d[01]\d[0-3]\d)(?![^\W_])")
READABLE = re.compile(r"[^.]*|.*\.(csv|tsv|txt|parquet|pq|\d+)(\.gz|\.bz2)?|[^.]*\.gz", re.IGNORECASE)
DATABASE = re.compile(r".*\.(sqlite3?|duckdb|ddb|db)", re.IGNORECASE)
_OTHER_DATA = re.compile(r".*\.(xlsx?|zip|zst|xz|orc|avro|jsonl?|sas7bdat|rds|feather)", re.IGNORECASE)
HEAD_BYTES = 64 * 1024
_FOLDERS_DEEP, _FOLDERS_WIDE = 4, 100


@dataclass(frozen=True)
class FileEntry:
    url: str
    is_folder: bool
    size: int

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    @property
    def place(self) -> str:
        return self.url.removeprefix("file:")

    @property
    def compression(self) -> str:
        """`gz`, `bz2` or nothing. Spark goes by the name."""
        ending = self.name.lower().rpartition(".")[2]
        return ending if ending in ("gz", "bz2") else ""

    @property
    def pattern(self) -> str:
        """The URL for Spark's readers, which take it for a pattern."""
        return re.sub(r"([\[\]{}*?\\])", r"\\\1", self.url)


def locate(
    table: CdmTable, root: FileEntry, children: Callable[[FileEntry], list[FileEntry]], setting: str
) -> tuple[FileEntry, list[FileEntry], str]:
    """The nearest folder that holds `table`, its entries, and what their names start with, such as `omop_`."""
    top = children(root)
    level = {root: top}
    for _ in range(_FOLDERS_DEEP):
        holders = [folder for folder, entries in level.items() if _prefixes(entries, table)]
        if len(holders) > 1:
            names = ", ".join(folder.place for folder in holders[:5])
            raise InputError(f"Several folders hold a {table.name} table: {names}. Name one in {setting}.")
        if holders:
            prefix, *others = _prefixes(level[holders[0]], table)
            return holders[0], level[holders[0]], "" if others or DATED.match(prefix) else prefix
        below = [entry for entries in level.values() for entry in entries if _is_inner_folder(entry)]
        level = {folder: children(folder) for folder in below[:_FOLDERS_WIDE]}
    return root, top, ""


def entries_of(table: CdmTable, listed: Sequence[FileEntry], prefix: str, place: str) -> list[FileEntry]:
    """The files or folders of `table`, among those `listed` in the folder `place`."""
    matches = _named(listed, table, re.escape(prefix)) or _named(listed, table, "")
    matches = matches or _named(listed, table, _QUALIFIER)
    # Notes and scripts, such as person.sql, may lie beside a table. Data in another format is refused below.
    readable = [(entry, found) for entry, found in matches if entry.is_folder or READABLE.fullmatch(entry.name)]
    forms = {
        (entry.is_folder, re.sub(r"\.?\d+", "", f"{found['prefix']} {found['ending'] or ''}".lower()))
        for entry, found in readable
    }
    entries = [entry for entry, _ in readable] or [e for e, _ in matches if _OTHER_DATA.fullmatch(e.name)]
    if len(forms) > 1 or len({entry.name.lower() for entry in entries}) < len(entries):
        raise InputError(
            f"{place} holds {table.name} more than once: {', '.join(entry.name for entry in entries[:5])}. Keep one."
        )
    return entries


def _named(entries: Sequence[FileEntry], table: CdmTable, prefix: str) -> list[tuple[FileEntry, re.Match[str]]]:
    named = re.compile(rf"(?P<prefix>{prefix})\[?{table.name}\]?{_SHARD_NUMBER}(?P<ending>\..*)?", re.IGNORECASE)
    return [(entry, found) for entry in entries if (found := named.fullmatch(entry.name))]


def _prefixes(entries: Sequence[FileEntry], table: CdmTable) -> set[str]:
    """What comes before the table's name, in each entry that may be it."""
    data = [e for e in entries if e.is_folder or READABLE.fullmatch(e.name) or _OTHER_DATA.fullmatch(e.name)]
    return {found["prefix"] for _, found in _named(data, table, r"|[^._].*[._-]")}


def _is_inner_folder(entry: FileEntry) -> bool:
    return entry.is_folder and not entry.name.startswith(("_", ".")) and "=" not in entry.name
