"""How the jobs grow: with ten times the people, with one enormous history, and with a full-size vocabulary."""

import shutil
from collections.abc import Iterator
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq

import phevec
from benchmarks.bare_job import TABLES
from benchmarks.processes import Run, command
from benchmarks.workloads import Cells
from phevec.etl.phecodes.maps import load_map
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.warehouse.location import Location

SMALL, LARGE = 100_000, 1_000_000
_DATES = {name: columns[0] for name, columns in TABLES.items()} | {"visit_occurrence": "visit_start_date"}
_SINCE = date(2020, 1, 1)
_JOBS = {"build": ["build"], "train": ["train"], "embed": ["embed"], "evaluate": ["evaluate", "onset"]}


def growth(folder: Path) -> Iterator[Cells]:
    for job in _JOBS:
        small, large = (_run(folder, persons, job) for persons in (SMALL, LARGE))
        if job == "build":
            yield "Events of 1M people, against 100,000", _events(large), _events(small), "", "30M or more"
        work, target = f"`{job}`, 1M people against 100,000", "" if job == "train" else "12 or less"
        yield work, f"{large.seconds:.0f} s", f"{small.seconds:.0f} s", f"{large.seconds / small.seconds:.1f}", target
        yield f"`{job}`, peak of Python and of the JVM", _memory(large), _memory(small), "", "under 4 GB each"
    yield "The warehouse on disk", _disk(folder, LARGE), _disk(folder, SMALL), "", ""


def giant(folder: Path) -> Iterator[Cells]:
    site = _copy(folder, "giant")
    codes = pq.read_table(site / "cdm" / "concept").filter(pc.field("vocabulary_id") == "ICD10CM")["concept_code"]
    code, day = np.divmod(np.arange(1_000_000), 2000)
    rows = {
        "person_id": np.zeros(len(day), np.int64),
        "condition_start_date": pa.array((day + (_SINCE - date(1970, 1, 1)).days).astype(np.int32), pa.date32()),
        "condition_source_value": codes.take(code),
    }
    for name, added in (("condition_occurrence", rows), ("person", {"person_id": [0], "year_of_birth": [1950]})):
        schema, count = pq.read_schema(next((site / "cdm" / name).glob("*"))), len(added["person_id"])
        columns = {field.name: added.get(field.name, pa.nulls(count, field.type)) for field in schema}
        pq.write_table(pa.table(columns, schema), site / "cdm" / name / "giant.parquet")
    yield _against_plain("`build` with one person of a million events", command(site, "build"), folder)


def vocabulary(folder: Path) -> Iterator[Cells]:
    """As Athena ships it: one tab-separated file, with every ICD code of the phecode map."""
    site = _copy(folder, "vocabulary")
    columns = ["concept_id", "concept_name", "domain_id", "vocabulary_id", "concept_class_id", "concept_code"]
    own = pq.read_table(site / "cdm" / "concept", columns=columns)
    icd = load_map(PhecodeSettings()).links.group_by(["vocabulary_id", "code"]).aggregate([])
    number = pa.array(np.arange(6_000_000 - len(own)) + 100_000_000, pa.int32())
    text, others = number.cast(pa.string()), len(number) - len(icd)
    filler = {
        "concept_id": number,
        "concept_name": pc.binary_join_element_wise(
            "A concept with a name of about the usual length, number", text, " "
        ),
        "domain_id": pa.repeat("Drug", len(number)),
        "vocabulary_id": pa.chunked_array([*icd["vocabulary_id"].chunks, pa.repeat("RxNorm Extension", others)]),
        "concept_class_id": pa.repeat("Branded Drug", len(number)),
        "concept_code": pa.chunked_array([*icd["code"].chunks, text[len(icd) :]]),
    }
    (site / "athena").mkdir()
    options = csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
    named = own.set_column(1, "concept_name", pc.replace_substring(own["concept_name"], '"', ""))
    csv.write_csv(pa.concat_tables([named, pa.table(filler, own.schema)]), site / "athena" / "CONCEPT.csv", options)
    yield _against_plain("`build` with 6M concepts", command(site, "build", "--set=cdm.vocabulary=athena"), folder)


def recent_cdm(place: Path, persons: int) -> Path:
    """The last six years of a synthetic CDM, which leaves some 35 events a person."""
    cdm = phevec.synth(place, persons=persons)
    for name, column in _DATES.items():
        for file in (cdm / name).iterdir():
            pq.write_table(pq.read_table(file, filters=pc.field(column) >= _SINCE), file)
    return cdm


@cache
def _site(folder: Path, persons: int) -> Path:
    site = folder / f"growth-{persons}"
    if not (site / "site.toml").exists():
        phevec.init(site, cdm=recent_cdm(site / "cdm", persons), overrides={"method": "three-stage", "preset": "demo"})
    for old in ("warehouse", "mlflow"):
        shutil.rmtree(site / old, ignore_errors=True)
    return site


@cache
def _run(folder: Path, persons: int, job: str) -> Run:
    return command(_site(folder, persons), *_JOBS[job])


def _copy(folder: Path, name: str) -> Path:
    shutil.rmtree(folder / name, ignore_errors=True)
    return phevec.init(folder / name, cdm=shutil.copytree(_site(folder, SMALL) / "cdm", folder / name / "cdm")).parent


def _against_plain(work: str, run: Run, folder: Path) -> Cells:
    plain = _run(folder, SMALL, "build")
    times = (f"{one.seconds:.0f} s, {_events(one)} events" for one in (run, plain))
    return work, next(times), next(times), f"{run.seconds / plain.seconds:.1f}", ""


def _events(build: Run) -> str:
    return build.output.partition(" people, ")[2].split()[0]


def _disk(folder: Path, persons: int) -> str:
    return f"{Location.of(_site(folder, persons) / 'warehouse').size() / 1e9:.1f} GB"


def _memory(run: Run) -> str:
    return f"{run.python_gb:.1f} and {run.java_gb:.1f} GB"
