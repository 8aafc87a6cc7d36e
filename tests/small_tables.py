"""A warehouse's tables written by hand, on DuckDB."""

from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from phevec.warehouse.database import connect
from phevec.warehouse.location import Location
from phevec.warehouse.table import StoredRows
from phevec.warehouse.tables import TABLES


@contextmanager
def database_of(folder, **tables):
    """Each table is `("person_id, sex", [(1, "male"), ...])`. Other columns are null, and other tables empty."""
    files = {}
    with connect(lambda table: StoredRows(files.get(table.name, []), table.names)) as db:
        for name, (header, rows) in tables.items():
            named = [
                dict.fromkeys(TABLES[name].names) | dict(zip(header.split(", "), row, strict=True)) for row in rows
            ]
            if named:
                typed = db.typed(TABLES[name], db.keep(pa.Table.from_pylist(named)))
                pq.write_table(typed.to_arrow_table(), folder / f"{name}.parquet")
                files[name] = [Location.of(folder / f"{name}.parquet")]
        yield db
