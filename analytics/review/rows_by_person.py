"""A query's rows about the reviewed people, held as Arrow until one person's page needs them."""

from typing import Any

import numpy as np

from phevec.warehouse.database import Relation, collect

MAX_ROWS = 3_000_000
Row = dict[str, Any]


class RowsByPerson:
    def __init__(self, rows: Relation, order: str, what: str) -> None:
        """Each person's rows come in `order`. `what` is their plural."""
        ordered = rows.order(f"person_id, {order}")
        self.table = collect(ordered, limit=MAX_ROWS, what=what, remedy="Review fewer people at a time.")
        self._ids = self.table["person_id"].to_numpy()

    def __getitem__(self, person_id: int) -> list[Row]:
        start, stop = np.searchsorted(self._ids, person_id, "left"), np.searchsorted(self._ids, person_id, "right")
        return self.table.slice(start, stop - start).to_pylist()
