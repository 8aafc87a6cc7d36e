"""Small pushes that need no warehouse."""

from datetime import UTC, date, datetime

import pyarrow as pa

from phevec.etl.results.address import address_of
from phevec.etl.results.deliveries import Delivery
from phevec.etl.results.push import Push
from phevec.etl.results.schema import ledger_of, results_schema
from phevec.warehouse.database import connect

PLANTED = 2**62 + 987654321
NAME = 'Crohn\'s, "Ménière"\n\\. 100% :x'
VECTOR = [0.5, -1.0, 3.0000001e-10]


def cohort(cohort_id, *subjects, table="cohort"):
    number = pa.scalar(cohort_id, pa.int32())
    days = {"cohort_start_date": date(2020, 2, 29), "cohort_end_date": date(9999, 12, 31)}
    intervals = [{"cohort_definition_id": number, "subject_id": subject, **days} for subject in subjects]
    ledger = {
        "cohort_definition_id": number,
        "cohort_definition_name": NAME,
        "created_at": datetime(2020, 1, 1, 23, 30, tzinfo=UTC),
        "served_model_id": pa.scalar(None, pa.string()),
        "n_intervals": len(subjects),
    }
    return [
        (table, pa.Table.from_pylist(intervals), [cohort_id], ()),
        (ledger_of(table), pa.Table.from_pylist([ledger]), [cohort_id], ()),
    ]


def vectors(*people, vector=VECTOR):
    embedding = pa.array([vector] * len(people), pa.list_(pa.float32()))
    rows = pa.table({"person_id": people, "embedding": embedding, "flagged": [True] * len(people)})
    return [("phevec_person_embedding", rows, None, ["person_id"])]


def write(settings, *groups, replace=False):
    with connect(None) as db, results_schema(address_of(settings)) as schema:
        deliveries = [Delivery(name, db.keep(rows), *more) for group in groups for name, rows, *more in group]
        return Push(db, schema, settings, deliveries, replace=replace).write()
