"""Write a build as a MEDS dataset: its shards, metadata, splits and labels."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import meds
import pyarrow as pa
import pyarrow.parquet as pq

from phevec import __version__
from phevec.etl.meds.layout import FORMAT_VERSION
from phevec.etl.meds.shards import END_OF_DAY, MedsRows, write_shards
from phevec.etl.sources.tables import SYNTHETIC_SOURCE
from phevec.progress import progress
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.manifest import Build
from phevec.warehouse.tables.build import PERSON

_SPLITS = {"train": meds.train_split, "validation": meds.tuning_split, "test": meds.held_out_split}
_NOTICE = "PATIENT-DATA.txt"
_NOTICE_TEXT = """\
This folder is patient data: people's ids, dates and records. Keep it as you keep the CDM.
`phevec forget` does not reach it. After an erasure, export again or delete it.
"""


@dataclass(frozen=True)
class ExportedMeds:
    folder: Path
    n_people: int
    n_rows: int
    labels: dict[str, int]
    """By the folder of each outcome and horizon, its number of labels."""
    notes: tuple[str, ...]

    def __str__(self) -> str:
        heading = f"Wrote {self.folder}: {self.n_people:,} people, {self.n_rows:,} rows. This is patient data."
        return "\n".join([heading, *(f"  {name}: {n:,} labels" for name, n in self.labels.items()), *self.notes])


def is_export(folder: Path) -> bool:
    """Whether it holds nothing but what an export wrote."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads((folder / meds.dataset_metadata_filepath).read_bytes())["phevec"]["files"]
        return set(_files(folder)) <= set(listed)
    return False


def write_dataset(
    db: Database, build: Build, forgotten: Forgotten, labels: Mapping[tuple[str, str], pa.Table], folder: Path
) -> tuple[int, int, dict[str, int]]:
    """`labels` have person_id, index_date and is_case, by study and target. Returns the counts of `ExportedMeds`."""
    people = _people(db, forgotten)
    rows, used = MedsRows(db, people, build.as_of), set[str]()
    [(n_events,)] = db.sql("SELECT count(*) FROM {code_event}").fetchall()
    sizes = []
    with progress("Writing MEDS", total=n_events, unit="events") as advance:

        def written(part: pa.Table) -> None:
            used.update(part["code"].unique().to_pylist())
            sizes.append(len(part))
            advance(len(part) - part["table"].null_count)

        for split, name in _SPLITS.items():
            write_shards(db.batches(rows.of_split(split)), folder / meds.data_subdirectory / name, written)
    (folder / meds.code_metadata_filepath).parent.mkdir(parents=True)
    pq.write_table(rows.code_metadata(used), folder / meds.code_metadata_filepath)
    splits = db.sql(
        "SELECT person_id AS subject_id, name AS split FROM {people} JOIN {names} USING (split) ORDER BY subject_id",
        people=people,
        names=pa.table({"split": list(_SPLITS), "name": list(_SPLITS.values())}),
    )
    splits.write_parquet(str(folder / meds.subject_splits_filepath))
    n_labels = {}
    for (study, target), found in labels.items():
        name = f"labels/{study}/{re.sub('[^A-Za-z0-9._-]', '_', target)}d"
        n_labels[name] = _write_labels(db, found, people, folder / name)
    (folder / _NOTICE).write_text(_NOTICE_TEXT)
    _describe(build, folder)
    return len(people), sum(sizes), n_labels


def _people(db: Database, forgotten: Forgotten) -> Relation:
    """A warehouse that was restored from a backup may still hold people whom the site has erased."""
    people = db.read(PERSON)
    erased: list[int] = []
    for batch in db.batches(people.select("person_id")) if forgotten.digests else ():
        erased += filter(forgotten.has, batch["person_id"].to_pylist())
    listed = pa.table({"person_id": pa.array(erased, pa.int64())})
    return db.keep(db.sql("FROM {person} ANTI JOIN {listed} USING (person_id)", listed=listed))


def _write_labels(db: Database, labels: pa.Table, people: Relation, folder: Path) -> int:
    rows = db.sql(
        f"""SELECT person_id AS subject_id, index_date {END_OF_DAY} AS prediction_time, is_case AS boolean_value
        FROM {{labels}} SEMI JOIN {{people}} USING (person_id) ORDER BY ALL""",
        labels=labels,
        people=people,
    ).to_arrow_table()
    folder.mkdir(parents=True)
    pq.write_table(meds.LabelSchema.align(rows), folder / "0.parquet")
    return len(rows)


def _describe(build: Build, folder: Path) -> None:
    description = {
        "dataset_name": SYNTHETIC_SOURCE if build.synthetic else "phevec warehouse",
        "dataset_version": build.build_id,
        "etl_name": "phevec",
        "etl_version": __version__,
        "meds_version": meds.__version__,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "other_extension_columns": ["table", "visit_id", "phevec_level", "on_admission", "phevec_date"],
        "phevec": {
            "format_version": FORMAT_VERSION,
            "patient_data": True,
            "as_of": build.as_of and build.as_of.isoformat(),
            "phecodes": build.phecodes,
            "files": sorted([*_files(folder), meds.dataset_metadata_filepath]),
        },
    }
    (folder / meds.dataset_metadata_filepath).write_text(json.dumps(description, indent=2))


def _files(folder: Path) -> list[str]:
    return [str(file.relative_to(folder)) for file in folder.rglob("*") if not file.is_dir() or file.is_symlink()]
