"""`embed` at the published size beside release 0.1, and `refresh` beside a full build and embed.

    python -m benchmarks.embed embed|refresh --dir DIR [--people N]

Each is timed as a whole process. DIR keeps the inputs and the trained models for a later run.
"""

import argparse
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

import phevec
from benchmarks.jobs import BARELY_TRAINED
from benchmarks.processes import Run, command, python
from benchmarks.release import CHECKOUT, compiled, versions
from benchmarks.scale import embedded_site
from benchmarks.table import print_rows
from benchmarks.workloads import Cells
from phevec.histories import TRAITS
from phevec.jobs.context import Context
from phevec.modeling.serving.encoding import as_matrix, encode_batches
from phevec.warehouse.history_batches import history_batches
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

_TOP, _SEARCHES, _ENCODED_ALONE = 20, 1000, 200
_ONE_IN = 100
_RECORDS_OF_JOBS = {"validation_result", "refresh_result"}


def embed(folder: Path, persons: int = 100_000) -> Iterator[Cells]:
    """Both versions start from the build and the model that the release made."""
    site, code = folder / f"embed-{persons}", versions(folder)
    if not (site / "ready").exists():
        shutil.rmtree(site, ignore_errors=True)
        phevec.synth(site / "cdm", persons=persons)
        (site / "site.toml").write_text('method = "three-stage"\n[cdm]\nlocation = "cdm"\n')
        command(site, "build", code=code["release"])
        command(site, "train", *BARELY_TRAINED, code=code["release"])
        (site / "ready").touch()
    old, new = (command(site, "embed", _copy(site, name), code=code[name]) for name in ("release", "current"))
    events = DeltaTable(site / "warehouse" / "tables" / "code_event").to_pyarrow_dataset().count_rows()
    work = f"`embed` of {events:,} events at the published size, against 0.1"
    yield work, new.times, old.times, _ratios(new, old), "0.5 or less"

    (ids, before), (same_ids, after) = _vectors(site / "release"), _vectors(site / "current")
    if not np.array_equal(ids, same_ids):
        raise RuntimeError("The two versions gave vectors to different people.")
    kept = _neighbours_kept(before, after)
    work = f"The top {_TOP} that is unchanged from 0.1's, for {len(kept):,} people: the mean, and the least"
    yield work, f"{kept.mean():.2%}, {kept.min():.0%}", "", "", "99% or more"
    chosen = np.linspace(0, len(ids) - 1, _ENCODED_ALONE).astype(int)
    moved = np.linalg.norm(_encoded_alone(site, ids[chosen]) - after[chosen], axis=1)
    work = f"The most that one of {len(chosen)} vectors moves when it is encoded alone, over its length"
    yield work, f"{(moved / np.linalg.norm(after[chosen], axis=1)).max():.0e}", "", "", "float32's rounding"


def refresh(folder: Path, persons: int = 1_000_000) -> Iterator[Cells]:
    """The last two rows are floors: of a refresh that builds, and of any that reads rewritten files on Spark."""
    site, code = embedded_site(folder, persons), compiled(CHECKOUT)
    _write_changed(site / "cdm", site / "changed")
    changed = f"--set=cdm.location={site / 'changed'}"
    ours = command(site, "refresh", changed, _copy(site, "refreshed"), code=code)
    for old in ("full", "bare"):
        shutil.rmtree(site / old, ignore_errors=True)
    build, embedded = (
        command(site, step, changed, f"--set=warehouse={site / 'full'}", code=code) for step in ("build", "embed")
    )
    full = build._replace(
        seconds=build.seconds + embedded.seconds, cpu_seconds=build.cpu_seconds + embedded.cpu_seconds
    )
    [encoded] = re.findall(r"encoded ([\d,]+ of [\d,]+ people)", ours.output)
    work = f"`refresh` of `timeline` that encodes {encoded}, against a full `build` and `embed`"
    yield work, ours.times, full.times, _ratios(ours, full), "0.33 or less"
    yield "Their tables", _compared(Warehouse(site / "refreshed"), Warehouse(site / "full")), "", "", "equal"
    yield "`build` alone, against both", build.times, full.times, _ratios(build, full), ""
    bare = python("-m", "benchmarks.bare_job", site / "changed", site / "bare", code=code)
    yield "The bare Spark job, against both", bare.times, full.times, _ratios(bare, full), ""
    for old in ("changed", "refreshed", "full", "bare"):
        shutil.rmtree(site / old)


def _copy(site: Path, name: str) -> str:
    """The option that points a command to a new copy of the site's warehouse."""
    shutil.rmtree(site / name, ignore_errors=True)
    return f"--set=warehouse={shutil.copytree(site / 'warehouse', site / name)}"


def _ratios(ours: Run, theirs: Run) -> str:
    return f"{ours.seconds / theirs.seconds:.2f}, {ours.cpu_seconds / theirs.cpu_seconds:.2f} of the CPU time"


def _vectors(warehouse: Path) -> tuple[np.ndarray, np.ndarray]:
    rows = DeltaTable(warehouse / "tables" / "person_embedding").to_pyarrow_table().sort_by("person_id")
    values = pc.list_flatten(rows["embedding"]).to_numpy()
    return rows["person_id"].to_numpy(), values.reshape(len(rows), -1).astype(np.float64)


def _neighbours_kept(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For a sample of people, the share of their nearest `after` who were among, or tied with, their nearest before."""
    before, after = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in (before, after))
    shares = []
    for person in np.random.default_rng(0).permutation(len(before))[:_SEARCHES]:
        old, new = (np.delete(vectors @ vectors[person], person) for vectors in (before, after))
        shares.append(np.mean(old[np.argpartition(new, -_TOP)[-_TOP:]] >= np.partition(old, -_TOP)[-_TOP]))
    return np.array(shares)


def _encoded_alone(site: Path, ids: np.ndarray) -> np.ndarray:
    context = Context(site / "site.toml", {"warehouse": str(site / "current")})
    model = context.model().model
    with context.warehouse.connect() as db:
        people = db.read(PERSON).select("person_id", "birth_date", *TRAITS).filter(f"person_id IN {ids.tolist()}")
        batches = history_batches(db, db.read(CODE_EVENT), people)
        alone = [batch.slice(row, 1) for batch in batches for row in range(len(batch))]
    return np.asarray(as_matrix(model, pa.Table.from_batches(encode_batches(model, alone))))


def _write_changed(cdm: Path, changed: Path) -> None:
    """Every file anew, with its rows reversed. One person in a hundred has one more diagnosis."""
    for file in cdm.glob("*/*.parquet"):
        rows = pq.read_table(file)
        if file.parent.name == "condition_occurrence":
            people, first = np.unique(rows["person_id"].to_numpy(), return_index=True)
            added = rows.take(first[people % _ONE_IN == 0]).to_pylist()
            anthrax = {"condition_source_value": "ICD10CM:A22.1"} | dict.fromkeys(
                ("condition_concept_id", "condition_source_concept_id"), 0
            )
            rows = pa.concat_tables([rows, pa.Table.from_pylist([row | anthrax for row in added], rows.schema)])
        (folder := changed / file.parent.name).mkdir(parents=True, exist_ok=True)
        pq.write_table(rows.take(np.arange(len(rows))[::-1]), folder / f"new-{file.name}", compression="zstd")


def _compared(one: Warehouse, other: Warehouse) -> str:
    """Every column but build_id. A vector's last digits follow its batch, so it is measured along a random line."""
    names, unequal, moved = sorted({*one.manifest.versions, *other.manifest.versions} - _RECORDS_OF_JOBS), [], 0.0
    with one.connect() as db:
        for table in map(TABLES.__getitem__, names):
            if not (one.has(table) and other.has(table)):
                unequal.append(table.name)
                continue
            ours, theirs = (db.read(table, warehouse.stored(table)) for warehouse in (one, other))
            exact = ", ".join(f'"{name}"' for name in table.names if name not in ("build_id", "embedding", "norm"))
            if len({rows.aggregate(f"count(*), sum(hash({exact}))").fetchall()[0] for rows in (ours, theirs)}) > 1:
                unequal.append(table.name)
            if "embedding" in table.names and (first := ours.select("len(embedding)").limit(1).fetchall()):
                line, key = np.random.default_rng(0).normal(size=first[0][0]).tolist(), ", ".join(table.key)
                along = f"{key}, list_dot_product(embedding::DOUBLE[], {line}::DOUBLE[]) / norm AS along, norm"
                query = f"""SELECT max(greatest(abs(ours.along - theirs.along), abs(ours.norm / theirs.norm - 1)))
                    FROM {{ours}} JOIN {{theirs}} USING ({key})"""
                [(most,)] = db.sql(query, ours=db.keep(ours.select(along)), theirs=theirs.select(along)).fetchall()
                moved = max(moved, most or 0)
    verdict = f"**{', '.join(unequal)} differ**" if unequal else f"all {len(names)} are equal"
    return f"{verdict}, with vectors within {moved:.0e} of their length"


def main() -> None:
    rows = {"embed": embed, "refresh": refresh}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("row", choices=rows)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--people", type=int, help="default: 100,000 for embed, and a million for refresh")
    given = parser.parse_args()
    cells = rows[given.row](given.dir.resolve(), *filter(None, [given.people]))
    print_rows(("Work", "phevec", "Baseline", "Ratio", "Target"), cells)


if __name__ == "__main__":
    main()
