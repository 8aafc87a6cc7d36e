"""Synthetic CDMs of any size, written in seconds for each million people, as copies of one simulated group."""

import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import phevec
from benchmarks.bare_job import TABLES as EVENTS
from phevec.etl.sources.tables import TABLES
from phevec.etl.synth.timeline import ICD10_FROM, LAST_YEAR

GROUP, EVENTS_EACH = 10_000, 50
_COPIES_PER_FILE, _MOST_SHIFT_DAYS = 20, 28
_END = date(LAST_YEAR, 12, 31)
_LAST_DATES = {name: columns[0] for name, columns in EVENTS.items()} | {
    "visit_occurrence": "visit_start_date",
    "observation_period": "observation_period_end_date",
    "death": "death_date",
}
"""The column that says whether a row is recent enough to keep."""


def write_copies(cdm: Path, persons: int, years: int) -> None:
    """10,000 simulated people, again and again under new ids, each time with all dates up to four weeks earlier.

    They keep their latest events, 50 each on average, and time is compressed so that these lie in `years` calendar
    years. That number sets the size of a warehouse, which holds a vector for each person and year.
    """
    if persons < 1 or persons % GROUP:
        raise ValueError(f"The number of people must be a multiple of {GROUP:,}.")
    shutil.rmtree(cdm, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        simulated = phevec.synth(scratch, persons=2 * GROUP)
        for name in ("concept", "care_site", "cdm_source"):
            shutil.copytree(simulated / name, cdm / name)
        group = _recent_group(simulated, years)
    shifts = np.random.default_rng(0).integers(_MOST_SHIFT_DAYS, size=persons // GROUP)
    for name, rows in group.items():
        (cdm / name).mkdir()
        ids = dict.fromkeys({"person_id", "visit_occurrence_id"} & set(rows.column_names), "DELTA_BINARY_PACKED")
        options = {"use_dictionary": list(set(rows.column_names) - set(ids)), "column_encoding": ids}
        for first in range(0, len(shifts), _COPIES_PER_FILE):
            file = cdm / name / f"part-{first:05}.parquet"
            with pq.ParquetWriter(file, rows.schema, compression="zstd", **options) as writer:
                for number, shift in enumerate(shifts[first : first + _COPIES_PER_FILE].tolist(), first):
                    writer.write_table(_copy(rows, number, shift))


def _recent_group(simulated: Path, years: int) -> dict[str, pa.Table]:
    """The tables about people, in the columns that a build reads. The people are numbered from 1."""
    db = duckdb.connect()
    events = " UNION ".join(
        f"SELECT person_id, {day} AS day, {code} FROM '{simulated / name}/*.parquet'"
        for name, (day, code) in EVENTS.items()
    )
    db.execute(f"""
        CREATE TABLE events AS {events};
        CREATE TABLE chosen AS SELECT person_id, row_number() OVER (ORDER BY person_id) AS number
        FROM events GROUP BY person_id HAVING year(max(day)) >= {LAST_YEAR - 1} ORDER BY person_id LIMIT {GROUP}""")
    latest = "SELECT day FROM events SEMI JOIN chosen USING (person_id) ORDER BY day DESC"
    [(start,)] = db.sql(f"{latest} LIMIT 1 OFFSET {GROUP * EVENTS_EACH}").fetchall()
    assert start > ICD10_FROM, "an earlier code would move to a day on which ICD-9 was no longer in use"
    first_day = date(LAST_YEAR - years + 1, 1, 1) + timedelta(_MOST_SHIFT_DAYS)
    factor = min((_END - first_day) / (_END - start), 1)
    group = {}
    for table in TABLES:
        if table.name not in ("person", "deprivation", *_LAST_DATES):
            continue
        rows = db.sql(f"FROM '{simulated / table.name}/*.parquet' JOIN chosen USING (person_id) ORDER BY ALL")
        if table.name in _LAST_DATES:
            rows = rows.filter(f"{_LAST_DATES[table.name]} >= DATE '{start}'")
        columns = {name: name for name in table.columns if name in rows.columns and not name.endswith("_datetime")}
        for name in [name for name in columns if name.endswith("_date")]:
            days_ago = f"least(DATE '{_END}' - {name}, {(_END - start).days})"
            columns[name] = f"if({name} IS NULL, NULL, DATE '{_END}' - floor({days_ago} * {factor})::INT)"
        chosen = (f"{value} AS {name}" for name, value in (columns | {"person_id": "number"}).items())
        group[table.name] = rows.select(", ".join(chosen)).to_arrow_table().combine_chunks()
    return group


def _copy(rows: pa.Table, number: int, shift_days: int) -> pa.Table:
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    for name, column in columns.items():
        if name in ("person_id", "visit_occurrence_id"):
            columns[name] = pc.add(column, number * (GROUP if name == "person_id" else 2**40))
        elif column.type == pa.date32():
            columns[name] = pc.subtract(column.cast(pa.int32()), pa.scalar(shift_days, pa.int32())).cast(pa.date32())
    return pa.table(columns)
