"""Write what a training snapshot holds.

People are in the order of their id's hash, which makes each row group a random sample, and the same one on every run.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import ceil
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phevec.histories import PEOPLE_PER_GROUP, TRAITS
from phevec.modeling.method import Split
from phevec.progress import tracked
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.history_batches import population_batches
from phevec.warehouse.location import Location
from phevec.warehouse.publish import Publication
from phevec.warehouse.recording import diagnoses, followed_until
from phevec.warehouse.tables.build import CATEGORY_MAP, CODE_EVENT, PERSON, PHECODE_MAP

_EVENTS_PER_PART = 8_000_000
"""About this many are in memory at once."""
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4")


def stage_histories(job: Publication, people: Relation | None, condition: str, folder: Location) -> None:
    """One folder for each split, with the events that meet `condition`, and a file for each range of hashes."""
    db = job.db
    define_xxhash64(db)
    chosen = db.read(PERSON) if people is None else people
    diagnosed = db.sql("FROM {events} SEMI JOIN {chosen} USING (person_id)", events=diagnoses(db), chosen=chosen)
    described = db.sql(
        f"""SELECT person_id, xxhash64(person_id) AS hash, split, birth_date, {", ".join(TRAITS)}, death_date,
          {{diagnoses_end}}::DATE AS diagnoses_end, {{deaths_end}}::DATE AS deaths_end FROM {{chosen}}""",
        chosen=chosen,
        diagnoses_end=followed_until(diagnosed, "event_date"),
        deaths_end=followed_until(chosen, "death_date"),
    )
    batches = population_batches(db, job.stored(CODE_EVENT), condition, described)
    n_parts, spilled = ceil(len(db.read(CODE_EVENT)) / _EVENTS_PER_PART), job.scratch_folder()
    runs = _sorted_runs(tracked(batches, "Gathering histories", "people", len(chosen), size=len), n_parts, spilled)
    periods = db.keep(db.sql("SELECT xxhash64(person_id) AS hash, * FROM {observation_period} ORDER BY hash"))
    for part in tracked(range(n_parts if runs else 0), "Writing the snapshot"):
        if len(rows := pa.Table.from_batches(_part_of(run, part) for run in runs)):
            _write_splits(_with_periods(rows.sort_by("hash"), periods), folder, f"part-{part:05}.parquet")
    db.connection.execute(f"DROP TABLE {periods.alias}")
    spilled.remove()


def code_groups(db: Database) -> dict[str, dict[str, list[str]]]:
    """For each kind of vocabulary, the phecodes or categories of each code."""

    def groups(mapping: Relation, column: str) -> dict[str, list[str]]:
        tokens = f"list_sort(list(DISTINCT '{column.upper()}:' || {column}))"
        return dict(sorted(mapping.aggregate(f"concat_ws(':', vocabulary_id, code), {tokens}").fetchall()))

    return {
        "phecodes": groups(db.read(PHECODE_MAP).filter("direct"), "phecode"),
        "lineage": groups(db.read(PHECODE_MAP), "phecode"),
        "categories": groups(db.read(CATEGORY_MAP), "category"),
    }


def _sorted_runs(batches: Iterable[pa.RecordBatch], n_parts: int, folder: Location) -> list[Location]:
    """Arrow files that each have one batch for each part: the people of an equal range of hashes."""
    bounds = [2**64 * part // n_parts - 2**63 for part in range(n_parts)]
    runs: list[Location] = []
    for held in _gathered(batches):
        rows, content = pa.concat_batches(held).sort_by("hash"), pa.BufferOutputStream()
        with pa.ipc.new_file(content, rows.schema, options=_COMPRESSED) as writer:
            for start, stop in pairwise([*np.searchsorted(rows["hash"].to_numpy(), bounds), len(rows)]):
                writer.write_batch(rows[start:stop])
        runs.append(folder / f"{len(runs)}.arrow")
        runs[-1].write(content.getvalue().to_pybytes())
    return runs


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + len(batch["dates"].values)) >= _EVENTS_PER_PART:
            yield held
            held, size = [], 0
    if held:
        yield held


def _part_of(run: Location, part: int) -> pa.RecordBatch:
    with run.filesystem.open_input_file(run.path) as file:
        return pa.ipc.open_file(file).get_batch(part)


def _with_periods(rows: pa.Table, periods: Relation) -> pa.Table:
    """Both are in order of hash. DuckDB holds a grouping's lists in memory, so it gathers only these people's."""
    own = periods.filter(f"hash BETWEEN {rows['hash'][0]} AND {rows['hash'][-1]}")
    found = own.aggregate("person_id, list_sort(list(struct_pack(start_date, end_date)))").to_arrow_table()
    return rows.append_column("periods", found[1].take(pc.index_in(rows["person_id"], found[0])))


def _write_splits(rows: pa.Table, folder: Location, name: str) -> None:
    for split in get_args(Split):
        if len(own := rows.filter(pc.field("split") == split).drop_columns(["hash", "split"])):
            pq.write_table(own, content := pa.BufferOutputStream(), PEOPLE_PER_GROUP)
            (folder / f"split={split}" / name).write(content.getvalue().to_pybytes())
