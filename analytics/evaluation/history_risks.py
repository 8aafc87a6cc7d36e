"""The risks of histories. The warehouse, on either engine, and a served model all get them here."""

from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np
import pyarrow as pa

from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.histories import TRAITS, Histories
from phevec.modeling.methods.demographics import DEMOGRAPHICS
from phevec.modeling.model import Model
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.known import histories_at

RISKS = pa.schema({"person_id": pa.int64(), "index_date": pa.date32(), "target": pa.string(), "risk": pa.float64()})
_PEOPLE_PER_BATCH = 1024


def with_covariates(
    db: Database, people: Relation, as_of: date | None = None, **tables: Relation
) -> Iterator[pa.RecordBatch]:
    """The histories of the `people` of a `ToScore`, with their `age` and `n_codes`."""
    covariates = people.select("age", "n_codes", "person_id").order("person_id").to_arrow_table()
    for batch in histories_at(db, people, as_of, **tables):
        own = covariates.take(batch["row"])
        yield batch.append_column("age", own["age"].combine_chunks()).append_column(
            "n_codes", own["n_codes"].combine_chunks()
        )


def risks_of(model: Model, probes: Probes, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rows of `RISKS`, for each history and target."""
    targets = pa.array(probes.targets)
    for batch in batches:
        for start in range(0, batch.num_rows, _PEOPLE_PER_BATCH):
            people = batch.slice(start, _PEOPLE_PER_BATCH)
            encoded = None if model.method == DEMOGRAPHICS.name else model.encode(Histories.from_arrow(people))
            risks = probes.risks(people.select(["age", "n_codes", *TRAITS]).to_pandas(), encoded)
            person, target = np.divmod(np.arange(risks.size), len(targets))
            own = [people[name].take(person) for name in ("person_id", "index_date")]
            yield pa.record_batch([*own, targets.take(target), risks.ravel()], RISKS)
