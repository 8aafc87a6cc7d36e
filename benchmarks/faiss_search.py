"""faiss's exact search: `python faiss_search.py WAREHOUSE COHORT_ID TOP OUT.npy`. It prints the search's seconds."""

import json
import sys
import time
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

if __name__ == "__main__":
    warehouse, cohort_id, top = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    manifest = json.loads((warehouse / "manifest.json").read_text())

    def read(name: str, columns: list[str], condition: pc.Expression) -> pa.Table:
        table = DeltaTable(warehouse / "tables" / name, version=manifest["versions"][name])
        return table.to_pyarrow_dataset().to_table(columns, condition)

    members = read("cohort", ["subject_id"], pc.field("cohort_definition_id") == cohort_id)["subject_id"].to_numpy()
    rows = read("person_embedding", ["person_id", "embedding"], pc.field("model_id") == manifest["served_model"])
    ids = rows["person_id"].to_numpy()
    vectors = np.require(pc.list_flatten(rows["embedding"]).to_numpy().reshape(len(ids), -1), requirements="W")
    faiss.normalize_L2(vectors)
    asked = np.flatnonzero(np.isin(ids, members))
    asked = asked[ids[asked].argsort()]
    started = time.perf_counter()
    # One more than `top`, since each finds itself.
    similarities, _ = faiss.knn(vectors[asked], vectors, top + 1, faiss.METRIC_INNER_PRODUCT)
    print(time.perf_counter() - started)
    np.save(sys.argv[4], similarities[:, 1:])
