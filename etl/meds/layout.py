"""Recognise a MEDS dataset by the names of its files, whichever filesystem lists them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from phevec.etl.sources.file_names import FileEntry, entries_of, locate
from phevec.etl.sources.tables import PERSON

Children = Callable[[FileEntry], list[FileEntry]]

FORMAT_VERSION = 1
"""Of what phevec adds to MEDS in an export."""


class Layout(NamedTuple):
    data: FileEntry
    codes: FileEntry | None
    description: FileEntry | None
    splits: FileEntry | None


def meds_layout(root: FileEntry, children: Children) -> Layout | None:
    """None for any other folder, such as one that keeps an OMOP CDM under `data`."""
    top = children(root) if root.is_folder else []
    folders = {entry.name: entry for entry in top if entry.is_folder}
    if "data" not in folders or entries_of(PERSON, top, "", root.place):
        return None
    metadata = {entry.name: entry for entry in children(folders["metadata"])} if "metadata" in folders else {}
    # Before 0.3.3, MEDS called a subject a patient.
    splits = metadata.get("subject_splits.parquet") or metadata.get("patient_splits.parquet")
    layout = Layout(folders["data"], metadata.get("codes.parquet"), metadata.get("dataset.json"), splits)
    if layout.codes or layout.splits:
        return layout
    folder, listed, prefix = locate(PERSON, root, children, "cdm.location")
    is_omop = entries_of(PERSON, listed, prefix, folder.place)
    return None if is_omop or not any(shards(layout.data, children)) else layout


def shards(folder: FileEntry, children: Children) -> Iterator[FileEntry]:
    """The Parquet files at any depth. MEDS's tools leave logs, locks and lists beside them."""
    for entry in (entry for entry in children(folder) if not entry.name.startswith(("_", "."))):
        if entry.is_folder:
            yield from shards(entry, children)
        elif entry.name.lower().endswith(".parquet"):
            yield entry
