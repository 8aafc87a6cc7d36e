"""Settle the V and E strings that ICD-9 and ICD-10 share, from the diagnoses recorded around them.

Those of the same visit decide, else those of the person's day, else those of the site's month.
"""

from collections import Counter

import pyarrow as pa

from phevec.etl.build.judging.chunk import Chunk

DOUBTS = pa.schema(
    {
        "month": pa.int32(),
        "is_icd9": pa.bool_(),
        "source": pa.int32(),
        "number": pa.int32(),
        "icd10_number": pa.int32(),
        "n": pa.int64(),
    }
)
"""Doubtful rows, with what their visit or day says. Rows without the numbers count the certain diagnoses."""

_NEARLY_ALL = 0.95
_MONTH = "(year(event_date) * 12 + month(event_date))::INTEGER"


def count_doubts(chunk: Chunk, spelled: str) -> pa.Table:
    """The rows of `DOUBTS`. `spelled` is the query of `spelled_events`."""
    return chunk.rows(f"""
        SELECT month, is_icd9, source, number, icd10_number, count(*) AS n
        FROM ({_doubtful(chunk, spelled)})
        GROUP BY ALL
        UNION ALL BY NAME
        SELECT {_MONTH} AS month, is_icd9, count(*) AS n FROM spelled WHERE is_icd9 IS NOT NULL GROUP BY ALL""")


def revision_by_month(doubts: pa.Table) -> dict[int, bool]:
    """Whether a month's certain diagnoses are ICD-9, where nearly all are of one revision."""
    counts = Counter({(row["month"], row["is_icd9"]): row["n"] for row in doubts.to_pylist() if row["number"] is None})
    return {
        month: is_icd9
        for (month, is_icd9), n in counts.items()
        if n >= _NEARLY_ALL * (counts[month, True] + counts[month, False])
    }


def settled(chunk: Chunk, spelled: str, months: dict[int, bool]) -> str:
    """The rows of `spelled` that have one code, by `number`."""
    chunk.add(
        months=pa.table({"month": pa.array(months, pa.int32()), "by_month": pa.array(months.values(), pa.bool_())})
    )
    return f"""
        FROM spelled WHERE icd10_number IS NULL
        UNION ALL BY NAME
        SELECT person_id, event_date, source, on_admission,
            if(coalesce(is_icd9, by_month), number, icd10_number) AS number
        FROM ({_doubtful(chunk, spelled)}) LEFT JOIN months USING (month)
        WHERE coalesce(is_icd9, by_month) IS NOT NULL"""


def _doubtful(chunk: Chunk, spelled: str) -> str:
    chunk.keep("spelled", spelled)
    chunk.keep("doubtful", "FROM spelled WHERE icd10_number IS NOT NULL")

    def among(key: str) -> str:
        return f"""(
            SELECT person_id, {key}, bool_and(is_icd9) AS is_icd9
            FROM spelled SEMI JOIN doubtful USING (person_id, {key})
            GROUP BY ALL
            HAVING bool_and(spelled.is_icd9) = bool_or(spelled.is_icd9)
        )"""

    return f"""
        SELECT doubtful.* REPLACE (coalesce(by_visit.is_icd9, by_day.is_icd9) AS is_icd9), {_MONTH} AS month
        FROM doubtful
        LEFT JOIN {among("visit_id")} AS by_visit USING (person_id, visit_id)
        LEFT JOIN {among("event_date")} AS by_day USING (person_id, event_date)"""
