"""Writing a synthetic CDM to a folder, without harming what is there and without ever looking complete too early."""

import json
import logging
import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from numbers import Integral
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from phevec.dates import DateLike, as_date
from phevec.errors import InputError, SettingsError
from phevec.etl.sources.tables import SYNTHETIC_SOURCE
from phevec.etl.synth.chunks import count_chunks, simulate_chunk
from phevec.etl.synth.drugs_and_labs import drug_and_lab_vocabulary
from phevec.etl.synth.schemas import MARK, ON_REQUEST, SCHEMAS
from phevec.etl.synth.tables import EVENT_TABLES, reference_tables
from phevec.etl.synth.timeline import ICD10_FROM
from phevec.etl.synth.truth import FORMAT_VERSION, SUBTYPES, describe_diseases
from phevec.etl.synth.world import load_world
from phevec.progress import tracked

log = logging.getLogger(__name__)

MAX_PERSONS = 50_000_000
MAX_SEED = 2**63 - 1
# Each worker holds a chunk in memory, and beyond a few they mostly wait for the interpreter.
MAX_WORKERS = 8
STAGING_PREFIX = ".phevec-synth-"
# Folders appear in this order and leave in the opposite one. No reader takes a CDM without `person` for complete.
FOLDERS = [*(table for table in SCHEMAS if table != "person"), "person", "truth"]


def write_cdm(
    directory: Path,
    *,
    persons: int,
    seed: int = 0,
    workers: int | None = None,
    icd10_from: DateLike = ICD10_FROM,
    drugs_and_labs: bool = False,
) -> None:
    """Write the CDM and its truth, replacing an earlier synthetic CDM. The files do not depend on `workers`."""
    _require_whole_number("persons", persons, 1, MAX_PERSONS)
    _require_whole_number("seed", seed, 0, MAX_SEED)
    icd10_from = as_date(icd10_from, "icd10_from")
    workers = workers or min(os.cpu_count() or 1, MAX_WORKERS)
    try:
        _require_replaceable(directory)
        directory.mkdir(parents=True, exist_ok=True)
        for abandoned in directory.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=directory) as staging:
            events = _write_tables(Path(staging), int(persons), int(seed), workers, icd10_from, drugs_and_labs)
            # A long run leaves time for someone to put a file there.
            _require_replaceable(directory)
            _publish(Path(staging), directory)
    except OSError as error:
        raise InputError(
            f"Cannot write the synthetic CDM to {directory}: {error.strerror or error}. "
            "Choose a folder that you can write to, on a disk with room."
        ) from error
    log.info("Wrote %s synthetic people with %s coded events to %s", f"{persons:,}", f"{events:,}", directory)


def _write_tables(staging: Path, persons: int, seed: int, workers: int, icd10_from: date, drugs_and_labs: bool) -> int:
    """Returns the number of coded events."""
    world = load_world()
    for folder in FOLDERS:
        if drugs_and_labs or folder not in ON_REQUEST:
            (staging / folder).mkdir()

    def write_shards(tables: dict[str, pa.Table], number: int) -> None:
        for name, table in tables.items():
            pq.write_table(table, staging / name / f"part-{number:05}.parquet", compression="zstd")

    def write_chunk(number: int) -> tuple[int, pa.Table]:
        tables, cases = simulate_chunk(
            world, number, persons=persons, seed=seed, icd10_from=icd10_from, drugs_and_labs=drugs_and_labs
        )
        write_shards(tables, number)
        return sum(len(tables[name]) for name, _ in EVENT_TABLES.values()), cases

    write_shards(reference_tables(world), 0)
    if drugs_and_labs:
        write_shards(drug_and_lab_vocabulary(), 1)
    events = 0
    pool = ThreadPoolExecutor(workers)
    try:
        with pq.ParquetWriter(staging / "truth" / "subtypes.parquet", SUBTYPES) as subtypes:
            chunks = pool.map(write_chunk, range(count := count_chunks(persons)))
            for n_events, cases in tracked(chunks, "Writing synthetic people", total=count):
                events += n_events
                subtypes.write_table(cases)
    finally:
        pool.shutdown(cancel_futures=True)

    truth = {
        "source": SYNTHETIC_SOURCE,
        "format_version": FORMAT_VERSION,
        "seed": seed,
        "persons": persons,
        "events": events,
        "icd10_from": icd10_from.isoformat(),
        "diseases": describe_diseases(world),
    }
    (staging / "truth" / "truth.json").write_text(json.dumps(truth, indent=2) + "\n", encoding="utf-8")
    return events


def _publish(staging: Path, directory: Path) -> None:
    for folder in reversed(FOLDERS):
        if (directory / folder).exists():
            (directory / folder).rename(staging / f"replaced-{folder}")
    for folder in FOLDERS:
        if (staging / folder).exists():
            (staging / folder).rename(directory / folder)


def _require_whole_number(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise SettingsError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def _require_replaceable(directory: Path) -> None:
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"{directory} is a file. Name a new or empty folder for the synthetic CDM.")
    for entry in sorted(directory.iterdir()):
        if entry.name.startswith(STAGING_PREFIX):
            continue
        is_table = entry.name in FOLDERS and entry.is_dir() and not entry.is_symlink()
        foreign = next((file for file in sorted(entry.iterdir()) if not _is_ours(file)), None) if is_table else entry
        if foreign:
            raise InputError(
                f"{directory} holds {foreign.relative_to(directory)}, which is no part of a synthetic CDM. "
                "Nothing was changed. Name a new or empty folder."
            )


def _is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    try:
        if file.name == "truth.json":
            return SYNTHETIC_SOURCE in file.read_text(encoding="utf-8")
        named_as_ours = re.fullmatch(r"(part-\d{5}|subtypes)\.parquet", file.name)
        return bool(named_as_ours) and pq.read_schema(file).metadata == MARK
    except ValueError:
        return False
