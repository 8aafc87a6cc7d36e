"""Read what a warehouse publishes, with no Spark."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
from deltalake import DeltaTable

from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES


def published(site, name, model_id=None):
    """A table at its published version, sorted by its key. `site` is a site file with the default warehouse."""
    warehouse = Warehouse(Path(site).parent / "warehouse")
    rows = DeltaTable(warehouse.folder(name).path, warehouse.manifest.versions[name]).to_pyarrow_table().to_pandas()
    if model_id:
        rows = rows[rows["model_id"] == model_id]
    return rows.sort_values(list(TABLES[name].key), ignore_index=True)


def manifest(site):
    return Warehouse(Path(site).parent / "warehouse").manifest


def reader_state(site):
    """What the views show, without the job's own name or the last digits of a vector."""
    served = manifest(site).served_model
    state = {"served_model": served}
    for name in manifest(site).versions.keys() - {"validation_result", "model"}:
        table = TABLES[name]
        rows = published(site, name, served if table.every_model else None)
        plain = [c.name for c in table.columns if c.type in ("bigint", "int", "date", "string", "boolean")]
        rows = rows[plain].drop(columns=["build_id", "analysis_id", "fitted_by"], errors="ignore")
        if {"build_id", "analysis_id"} & set(table.key):
            # A table of runs gains the same rows again when a job that died just after publishing is repeated.
            rows = rows.drop_duplicates()
        state[name] = int(pd.util.hash_pandas_object(rows.astype(str), index=False).sum())
    return state


def files_holding(folder, value):
    """Every file with `value` in its name, its bytes, or its cells if it is Parquet."""
    found = []
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        content = file.read_bytes()
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            content += str(pq.ParquetFile(file).read().to_pydict()).encode()
        if str(value).encode() in content or str(value) in str(file.relative_to(folder)):
            found.append(str(file.relative_to(folder)))
    return found
