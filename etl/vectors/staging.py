"""Keep each row of a file of vectors or count it under a reason, and stage those that are kept."""

from dataclasses import dataclass
from datetime import date
from hashlib import blake2b
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phevec.errors import InputError
from phevec.etl.settings import DateOrder
from phevec.etl.sources.dates import read_dates
from phevec.etl.vectors.columns import require_dimension
from phevec.etl.vectors.reader import VectorReader
from phevec.progress import progress
from phevec.warehouse.database import Database, Relation, collect
from phevec.warehouse.external import ExternalVectors, caveat
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location
from phevec.warehouse.publish import Publication
from phevec.warehouse.table import Column, StoredRows, Table
from phevec.warehouse.tables.external import EXTERNAL_AUDIT, EXTERNAL_EMBEDDING

KEPT = "kept"
_REASONS = {
    "more cells than the header": "is_malformed",
    "no readable person id": "person_id IS NULL",
    "forgotten person": "is_forgotten",
    "unknown person": "birth_date IS NULL",
    "no readable date": "vector_date IS NULL",
    "dated before birth": "year(vector_date) < year_of_birth",
    # Such as 9999-12-31, which would make it the person's latest for good.
    "dated over 125 years after birth": "year(vector_date) > year_of_birth + 125",
    "no vector": "length = 0",
    "a number is missing, unreadable or not finite": "NOT isfinite(norm)",
    "another length than most": "length <> {dimension}",
    "all zeros": "norm = 0",
}
_JUDGED = """WITH judged AS (
  SELECT row, person_id, vector_date, seconds, norm, digest, CASE %s END AS reason
  FROM {rows} LEFT JOIN {days} USING (day) LEFT JOIN {person} USING (person_id) LEFT JOIN {forgotten} USING (person_id)
)
SELECT row, person_id, vector_date, norm, coalesce(reason, CASE
  WHEN seconds < max(seconds) OVER one_day THEN 'followed by another on the same day'
  WHEN min(digest) OVER one_time <> max(digest) OVER one_time THEN 'same person and time as another, with other numbers'
  WHEN row > min(row) OVER one_time THEN 'duplicate'
  ELSE {kept} END
) AS outcome
FROM judged WINDOW one_day AS (PARTITION BY person_id, vector_date, reason),
  one_time AS (PARTITION BY person_id, vector_date, reason, seconds)"""
_VALID = """SELECT row, person_id, vector_date, norm, least(
  lead(vector_date) OVER (PARTITION BY person_id ORDER BY vector_date) - 1, vector_date + {max_age}::INTEGER, {last_day}
) AS valid_to
FROM {judged} WHERE outcome = {kept}"""
_TIME = r"[T :]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[AP]M)?.*$"
_SET_ASIDE = Table(
    "set_aside",
    "The vector of one row of the file, while the rows are judged.",
    "import-vectors",
    (Column("row", "bigint", "Its number."), Column("embedding", "array<float>", "The vector.")),
    key=("row",),
)
_BYTES_PER_PART = 2**26
_MAX_SPELLED_DATES = 1_000_000
_SHARED_BY, _MOST_SHARED_DATES = 0.1, 100
"""A date is shared if this share of the file's people have a vector on it."""


@dataclass(frozen=True)
class ImportedVectors:
    model_id: str
    dimension: int
    n_people: int
    outcomes: dict[str, int]
    """Rows of the file: `kept`, and each reason to leave one out."""
    columns: str
    shared_dates: tuple[date, ...]

    def __str__(self) -> str:
        name, shared = self.model_id.partition("/")[0], ", ".join(map(str, sorted(self.shared_dates[:5])))
        lines = [
            f"Imported {self.model_id} from the columns {self.columns}: {self.outcomes[KEPT]:,} of "
            f"{sum(self.outcomes.values()):,} rows, of {self.dimension:,} numbers each, for {self.n_people:,} people.",
            *(f"  {count:,} left out: {reason}" for reason, count in self.outcomes.items() if reason != KEPT),
            *([f"Its commonest date{'s are' if self.shared_dates[1:] else ' is'} {shared}."] if shared else []),
            caveat([self.model_id]),
            f"Give --model {name} to evaluate, study, subtypes, sql or cohort.",
        ]
        return "\n".join(lines)


def stage_external(
    job: Publication,
    name: str,
    reader: VectorReader,
    forgotten: Forgotten,
    date_order: DateOrder | None,
    max_age_days: int | None,
    min_cell_size: int,
) -> ImportedVectors:
    """As the next version of `name`. The numbers wait in scratch files, so that only a part of them is in memory."""
    db, parts = job.db, _Parts(job.scratch_folder())
    with progress("Reading vectors", unit="rows") as advance:

        def described(batch: pa.RecordBatch) -> pa.Table:
            advance.total = reader.n_rows
            advance(len(batch))
            return _described(batch, parts.add(batch["embedding"]), reader.place)

        batches = map(described, reader)
        if (first := next(batches, None)) is None:
            raise InputError(f"{reader.place} has no rows.")
        rows = db.keep_all(chain([first], batches))
        parts.flush()
    lengths = rows.filter("length > 0").aggregate("length, count(*) AS n").order("n DESC, length DESC")
    dimension = next((length for length, _ in lengths.limit(1).fetchall()), 0)
    cases = " ".join(f"WHEN {condition} THEN '{reason}'" for reason, condition in _REASONS.items())
    days, erased = _days(rows, date_order, reader.place), _forgotten_among(db, rows, forgotten)
    judged = db.keep(db.sql(_JUDGED % cases, rows=rows, days=days, forgotten=erased, dimension=dimension, kept=KEPT))
    audit = judged.aggregate("outcome, count(*) AS n_rows").order("n_rows DESC, outcome")
    if KEPT not in (outcomes := dict(audit.fetchall())):
        counted = "; ".join(f"{reason}: {count:,}" for reason, count in outcomes.items())
        raise InputError(
            f"No row of {reader.place} can be kept ({counted}), so nothing was imported. It was read from the columns "
            f"{reader.columns}. Each row needs a person_id of this build, a date and a list of numbers."
        )
    kept = db.keep(db.sql(_VALID, judged=judged, kept=KEPT, max_age=max_age_days, last_day=date.max))
    n_people = len(kept.select("person_id").distinct())
    shared = kept.aggregate("vector_date, count(*) AS n").filter(f"n >= {max(_SHARED_BY * n_people, min_cell_size)}")
    entry = ExternalVectors(
        name=name,
        version=1 + sum(earlier.name == name for earlier in job.manifest.external),
        dimension=dimension,
        job_id=job.job_id,
        shared_dates=tuple(
            day for day, _ in shared.order("n DESC, vector_date DESC").limit(_MOST_SHARED_DATES).fetchall()
        ),
    )
    origin, own = {"model_id": entry.model_id, "build_id": job.build.build_id}, {"model_id": [entry.model_id]}
    query = """SELECT *, {model_id} AS model_id, {build_id} AS build_id
        FROM {vectors} JOIN (FROM {kept} WHERE row >= {start} AND row < {stop}) USING (row)"""
    for file, (start, stop) in zip(parts.files, pairwise(parts.offsets), strict=True):
        vectors = db.read(_SET_ASIDE, StoredRows([file], _SET_ASIDE.names))
        job.stage(
            EXTERNAL_EMBEDDING, db.sql(query, vectors=vectors, kept=kept, start=start, stop=stop, **origin), replace=own
        )
        file.remove()
    job.stage(
        EXTERNAL_AUDIT, db.sql("SELECT *, {model_id} AS model_id FROM {audit}", audit=audit, **origin), replace=own
    )
    job.manifest = job.manifest.changed(external=(*job.manifest.external, entry))
    return ImportedVectors(entry.model_id, dimension, n_people, outcomes, reader.columns, entry.shared_dates)


class _Parts:
    """Scratch files of `_SET_ASIDE`. `offsets` has the first row of each, and then the end."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._waiting, self._n_rows = folder, list[pa.Table](), 0
        self.files: list[Location] = []
        self.offsets = [0]

    def add(self, vectors: pa.Array) -> np.ndarray:
        """Gives the numbers of their rows."""
        numbers = self._n_rows + np.arange(len(vectors))
        self._waiting.append(pa.table({"row": numbers, "embedding": vectors}))
        self._n_rows += len(vectors)
        if sum(part.nbytes for part in self._waiting) >= _BYTES_PER_PART:
            self.flush()
        return numbers

    def flush(self) -> None:
        if self._waiting:
            content = pa.BufferOutputStream()
            pq.write_table(pa.concat_tables(self._waiting), content, use_dictionary=False, compression="none")
            self.files.append(self._folder / f"{len(self.files)}.parquet")
            self.files[-1].write(content.getvalue().to_pybytes())
            self.offsets.append(self._n_rows)
            self._waiting.clear()


def _described(batch: pa.RecordBatch, numbers: np.ndarray, place: str) -> pa.Table:
    """All that the rows are judged by."""
    vectors, written = batch["embedding"], pc.utf8_upper(pc.utf8_trim_whitespace(batch["written"]))
    offsets, values = vectors.offsets.to_numpy(), vectors.values.to_numpy()
    lengths = np.diff(offsets)
    require_dimension(lengths.max(), place)
    squares = np.bincount(np.repeat(np.arange(len(batch)), lengths), values.astype(np.float64) ** 2, len(batch))
    digests = b"".join(blake2b(values[start:stop].data, digest_size=8).digest() for start, stop in pairwise(offsets))
    columns = {
        "row": numbers,
        "person_id": batch["person_id"],
        "day": pc.replace_substring_regex(written, _TIME, ""),
        "seconds": _seconds(written),
        "length": lengths,
        "norm": np.sqrt(squares),
        "digest": np.frombuffer(digests, np.int64),
        "is_malformed": batch["is_malformed"],
    }
    return pa.table(columns)


def _seconds(written: pa.Array) -> np.ndarray:
    """Since midnight, by which a day's last vector is known. Zero where no time is written."""
    time = pc.extract_regex(written, _TIME)
    hour, minute, second = (
        pc.utf8_lpad(pc.struct_field(time, name).fill_null(""), 1, "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second")
    )
    half = pc.struct_field(time, "half").fill_null("").to_numpy(False)
    return 3600 * np.where(half == "", hour, hour % 12 + 12 * (half == "PM")) + 60 * minute + second


def _days(rows: Relation, order: DateOrder | None, place: str) -> pa.Table:
    spelled = rows.filter("day IS NOT NULL").select("day").distinct()
    texts = collect(spelled, limit=_MAX_SPELLED_DATES, what="different dates", remedy="Write them as YYYY-MM-DD.")
    days = read_dates(texts["day"].to_pylist(), order, place)
    return pa.table({"day": pa.array(days, pa.string()), "vector_date": pa.array(days.values(), pa.date32())})


def _forgotten_among(db: Database, rows: Relation, forgotten: Forgotten) -> pa.Table:
    people = db.batches(rows.select("person_id").distinct()) if forgotten.digests else ()
    found = [person for batch in people for person in batch[0].drop_null().to_pylist() if forgotten.has(person)]
    return pa.table({"person_id": pa.array(found, pa.int64()), "is_forgotten": np.ones(len(found), bool)})
