"""The greedy step of `matched_on_vectors` in process. On Spark it is the fold in that function's file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import Any

import pyarrow as pa

from phevec.query.kernel import Kernel, StepsOf
from phevec.query.translation.values import BIGINT, DATE, DOUBLE, INT, STRING, Field
from phevec.warehouse.database import Database, Relation

MATCHED = (
    Field("case_id", BIGINT),
    Field("index_date", DATE),
    Field("n_candidates", INT),
    Field("n_controls", INT),
    Field("rank", INT),
    Field("control_id", BIGINT),
    Field("similarity", DOUBLE),
    Field("model_id", STRING),
)
PAIRS_AT_ONCE = 30_000_000


def match(db: Database, pooled: Relation, steps_of: StepsOf) -> Iterator[list[tuple[Any, ...]]]:
    """The rows of the file's step `matched`. Pools do not compete, so they are ranked a few at a time."""
    people = db.keep(pooled)
    parts = db.sql(
        """SELECT list(pool) FROM (
            SELECT pool, sum(count(entry_date) * count(*)) OVER (ORDER BY pool) // {most} AS part
            FROM {people} GROUP BY pool HAVING count(entry_date) > 0
        ) GROUP BY part ORDER BY part""",
        people=people,
        most=PAIRS_AT_ONCE,
    )
    for (pools,) in parts.fetchall():
        (candidates,) = steps_of(db.keep(db.sql("FROM {people} WHERE pool IN {pools}", people=people, pools=pools)))
        with _joins_as_written(db):
            ranked = candidates.to_arrow_table()
        yield list(_matched(ranked))


KERNEL = Kernel(("ranked",), MATCHED, match)


@contextmanager
def _joins_as_written(db: Database) -> Iterator[None]:
    """DuckDB underestimates the yearly vectors, and would pair them all with each other before it looked at pools."""
    db.connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    try:
        yield
    finally:
        db.connection.execute("RESET disabled_optimizers")


def _matched(ranked: pa.Table) -> Iterator[tuple[Any, ...]]:
    keys = ranked.select(["pool", "model_id", "ratio", "index_date", "draw", "case_id"])
    cases = zip(*(column.to_pylist() for column in keys.columns), _candidates(ranked), strict=True)
    for (_, model_id, ratio), group in groupby(sorted(cases, key=lambda case: case[:-1]), key=lambda case: case[:3]):
        queue = [case[3:] for case in group]
        chosen = _take_turns([ids for *_, (ids, _) in queue], ratio)
        for (day, _, case_id, (ids, negated)), places in zip(queue, chosen, strict=True):
            for rank, place in enumerate(places, 1):
                yield case_id, day, len(ids), len(places), rank, int(ids[place]), -float(negated[place]), model_id
            if not places:
                yield case_id, day, len(ids), 0, None, None, None, model_id


def _candidates(ranked: pa.Table) -> Iterator[tuple[Any, Any]]:
    """Each case's candidates, nearest first: their ids, and their negated similarities."""
    for lists in ranked["candidates"].chunks:
        ids, negated = (lists.values.field(name).to_numpy() for name in ("control_id", "negated"))
        yield from ((ids[start:end], negated[start:end]) for start, end in pairwise(lists.offsets.to_pylist()))


def _take_turns(candidates: Sequence[Sequence[int]], rounds: int) -> list[list[int]]:
    """For each case, the places in its list of the controls that it takes."""
    taken: set[int] = set()
    chosen: list[list[int]] = [[] for _ in candidates]
    untried = [enumerate(ids) for ids in candidates]
    for _ in range(rounds):
        for places, rest in zip(chosen, untried, strict=True):
            for place, person_id in rest:
                if person_id not in taken:
                    taken.add(person_id)
                    places.append(place)
                    break
    return chosen
