"""`build` from an empty warehouse, Spark's start included, beside a bare job, cehrbert_data and release 0.1."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import phevec
from benchmarks.processes import Run, command, python, run
from benchmarks.release import versions
from benchmarks.workloads import Cells

PEER = "PHEVEC_BENCH_CEHRBERT"
"""Names the Python of an environment with cehrbert_data, which has Java 11 beside it:

    micromamba create -p ENV -c conda-forge python=3.10 openjdk=11
    ENV/bin/pip install cehrbert_data==0.2.3 'pandas<3' 'numpy<2' pyarrow
"""

# A job and its baseline take turns, since a machine's speed drifts by a fifth within minutes.
_TURNS = 2
_PEER_JOB = (
    "-m cehrbert_data.apps.generate_training_data --domain_table_list condition_occurrence "
    "--is_new_patient_representation -iv --att_type cehr_bert --inpatient_att_type day"
)


def build(folder: Path, persons: int = 100_000, turns: int = _TURNS) -> Iterator[Cells]:
    site, code = _site(folder, "build", persons, _synthetic), versions(folder)["current"]

    def bare() -> Run:
        shutil.rmtree(site / "bare", ignore_errors=True)
        return python("-m", "benchmarks.bare_job", site / "cdm", site / "bare", code=code)

    runs = [(_built(site, code), bare()) for _ in range(turns)]
    work = f"`build`, {_events(runs[0][0])} events, against a bare job"
    yield work, *_compared([(ours.seconds, theirs.seconds) for ours, theirs in runs], "s"), "2.5 or less"


def build_peer(folder: Path, persons: int = 52_500, turns: int = 1) -> Iterator[Cells]:
    work = "`build`: rows per CPU second, against cehrbert_data's sequences"
    if PEER not in os.environ:
        yield work, "", f"not run: {PEER} is unset", "", "4 or more"
        return
    site, code = _site(folder, "build-peer", persons, _diagnoses_only), versions(folder)["current"]
    n_rows = ds.dataset(site / "cdm" / "condition_occurrence").count_rows()
    runs = [(_built(site, code), _peer(site, n_rows)) for _ in range(turns)]
    speeds = [(n_rows / ours.cpu_seconds, n_rows / theirs.cpu_seconds) for ours, theirs in runs]
    yield f"{work}, on {n_rows:,} diagnoses", *_compared(speeds, ""), "4 or more"


def build_small(folder: Path, persons: int = 10_000, turns: int = _TURNS) -> Iterator[Cells]:
    site, code = _site(folder, "build-small", persons, _synthetic), versions(folder)
    seconds = [(_built(site, code["current"]).seconds, _built(site, code["release"]).seconds) for _ in range(turns)]
    yield f"`build`, {persons:,} people, against 0.1", *_compared(seconds, "s"), "0.5 or less"


def _site(folder: Path, name: str, persons: int, write_cdm: Callable[[Path, int], None]) -> Path:
    """With default settings, which every version reads."""
    site = folder / f"{name}-{persons}"
    if not (site / "site.toml").exists():
        shutil.rmtree(site, ignore_errors=True)
        write_cdm(site / "cdm", persons)
        (site / "site.toml").write_text('[cdm]\nlocation = "cdm"\n')
    return site


def _synthetic(cdm: Path, persons: int) -> None:
    phevec.synth(cdm, persons=persons)


def _diagnoses_only(cdm: Path, persons: int) -> None:
    """So both read the same rows. cehrbert_data needs datetimes, and drops a row whose standard concept is 0."""
    _synthetic(cdm, persons)
    for name in ("procedure_occurrence", "observation"):
        shutil.rmtree(cdm / name)
    # Its Spark cannot read Zstandard, so every file is written again.
    for file in list(cdm.glob("*/*.parquet")):
        columns = dict(zip((rows := pq.read_table(file)).column_names, rows.columns, strict=True))
        for day in [name for name in columns if f"{name}time" in columns]:
            columns[f"{day}time"] = columns[day].cast(pa.timestamp("us")).cast(columns[f"{day}time"].type)
        if (standard := columns.get("condition_concept_id")) is not None:
            source = columns["condition_source_concept_id"]
            columns["condition_concept_id"] = pc.if_else(pc.equal(standard, 0), source, standard)
        pq.write_table(pa.table(columns, rows.schema), file)


def _built(site: Path, code: Path) -> Run:
    shutil.rmtree(site / "warehouse", ignore_errors=True)
    return command(site, "build", code=code)


def _peer(site: Path, n_rows: int) -> Run:
    program, out = Path(os.environ[PEER]), site / "peer"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "JAVA_HOME", "SPARK_HOME")}
    env |= {
        "PATH": f"{program.parent}{os.pathsep}{env['PATH']}",
        "PYSPARK_PYTHON": str(program),
        "PYSPARK_SUBMIT_ARGS": "--driver-memory 4g --conf spark.ui.enabled=false pyspark-shell",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    timed = run(program, *_PEER_JOB.split(), "--input_folder", site / "cdm", "--output_folder", out, cwd=out, env=env)
    lengths = pc.list_value_length(pq.read_table(out / "patient_sequence", columns=["concept_ids"])[0])
    if (pc.sum(lengths).as_py() or 0) < n_rows / 2:
        raise RuntimeError("cehrbert_data left most rows out of its sequences, so its time means nothing.")
    return timed


def _events(built: Run) -> str:
    return built.output.partition(" people, ")[2].split()[0]


def _compared(turns: list[tuple[float, float]], unit: str) -> tuple[str, str, str]:
    (ours, theirs), ratios = np.mean(turns, axis=0), ", ".join(f"{one / other:.2f}" for one, other in turns)
    return f"{ours:,.0f} {unit}".strip(), f"{theirs:,.0f} {unit}".strip(), f"{ours / theirs:.2f} ({ratios})"
