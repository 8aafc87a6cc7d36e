"""Histories written as small tables."""

from datetime import date

import pyarrow as pa

from phevec.histories import TRAITS, Histories


def history_table(people, birth="1960-07-01", **traits):
    """`people` maps person_id to [("2010-03-01", "ICD9CM:250.00"), ...]."""
    return pa.table(
        {
            "person_id": pa.array(list(people), pa.int64()),
            "birth_date": pa.array([date.fromisoformat(birth)] * len(people), pa.date32()),
            **{name: pa.array([traits.get(name, "unknown")] * len(people), pa.string()) for name in TRAITS},
            "dates": pa.array(
                [[date.fromisoformat(day) for day, _ in events] for events in people.values()], pa.list_(pa.date32())
            ),
            "codes": pa.array([[code for _, code in events] for events in people.values()], pa.list_(pa.string())),
        }
    )


def histories_of(people, **options):
    return Histories.from_arrow(history_table(people, **options))
