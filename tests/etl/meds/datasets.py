"""Small MEDS datasets, and what the standard asks of any."""

import json
from datetime import datetime

import meds
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def write_shard(file, rows, *more, subject="subject_id", unit="us"):
    """Each row has a subject, a time as text and a code, and may go on with a number and the columns `more`."""
    names = [subject, "time", "code", "numeric_value", *more]
    columns = {name: [row[n] if n < len(row) else None for row in rows] for n, name in enumerate(names)}
    columns["time"] = pa.array([time and datetime.fromisoformat(time) for time in columns["time"]], pa.timestamp(unit))
    columns["numeric_value"] = pa.array(columns["numeric_value"], pa.float32())
    write_table(file, **columns)


def write_table(file, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file)


def valid_rows(folder):
    """All the rows, after holding the dataset to the `meds` package's schemas and to its invariants."""
    shards = {file: pq.read_table(file) for file in sorted((folder / "data").rglob("*.parquet"))}
    splits, codes = (
        pq.read_table(folder / file) for file in (meds.subject_splits_filepath, meds.code_metadata_filepath)
    )
    meds.SubjectSplitSchema.validate(splits)
    meds.CodeMetadataSchema.validate(codes)
    meds.DatasetMetadataSchema.validate(json.loads((folder / meds.dataset_metadata_filepath).read_text()))
    for labels in (folder / "labels").rglob("*.parquet"):
        meds.LabelSchema.validate(pq.read_table(labels))
    for shard in shards.values():
        meds.DataSchema.validate(shard)
        keys = shard.select(["subject_id", "time"]).to_pandas()
        assert keys.equals(keys.sort_values(["subject_id", "time"], na_position="first", ignore_index=True))
    rows = pd.concat(
        shard.to_pandas().assign(shard=str(file), split=file.parent.name) for file, shard in shards.items()
    )
    assert rows.groupby("subject_id")["shard"].nunique().max() == 1
    assert sorted(set(rows["code"])) == codes["code"].to_pylist()
    assert set(zip(rows["subject_id"], rows["split"], strict=True)) == set(
        zip(*splits.to_pydict().values(), strict=True)
    )
    return rows.reset_index(drop=True)
