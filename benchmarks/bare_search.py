"""The least that a search can cost: `python bare_search.py WAREHOUSE PERSON_ID`, with DuckDB and delta-rs alone."""

import json
import sys
from pathlib import Path

import duckdb
from deltalake import DeltaTable

if __name__ == "__main__":
    warehouse = Path(sys.argv[1])
    manifest = json.loads((warehouse / "manifest.json").read_text())
    table = DeltaTable(warehouse / "tables" / "person_embedding", version=manifest["versions"]["person_embedding"])
    db = duckdb.connect()
    db.register("vectors", table.to_pyarrow_dataset())
    nearest = db.execute(
        """
        SELECT other.person_id, list_cosine_similarity(one.embedding, other.embedding) AS similarity
        FROM vectors AS one JOIN vectors AS other USING (model_id)
        WHERE model_id = $model AND one.person_id = $person AND other.person_id <> $person
        ORDER BY similarity DESC, other.person_id
        LIMIT 10
        """,
        {"model": manifest["served_model"], "person": int(sys.argv[2])},
    )
    print(nearest.fetchall())
