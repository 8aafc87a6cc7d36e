"""Apply a model and its probes to people's histories: on Spark, or in this process where there are few events."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from phevec.analytics.evaluation.comparison.compare import DEMOGRAPHICS
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.histories import TRAITS, Histories
from phevec.modeling.model import Model
from phevec.modeling.serving import vectors
from phevec.warehouse.database import Relation
from phevec.warehouse.known import WITHHELD, histories_at, withheld_events
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_PEOPLE_PER_BATCH = 1024
_RISKS = pa.schema({"person_id": pa.int64(), "index_date": pa.date32(), "target": pa.string(), "risk": pa.float64()})


def score(
    job: Publication, model: Model, probes: Probes, people: Relation, ruled_out: Relation, shared: Mapping[str, str]
) -> "Relation | DataFrame":
    """The rows of `prediction`, for the `people` and `ruled_out` of a `ToScore`. `shared` has the other columns."""
    if (people.sum("n_events").fetchall()[0][0] or 0) > vectors.MAX_EVENTS_IN_PROCESS:
        return _on_spark(job, model, probes, people, ruled_out, shared)
    covariates = people.select("age", "n_codes", "person_id").order("person_id").to_arrow_table()
    histories = (
        batch.append_column("age", own["age"].combine_chunks()).append_column(
            "n_codes", own["n_codes"].combine_chunks()
        )
        for batch in histories_at(job.db, people, job.build.as_of)
        for own in [covariates.take(batch["row"])]
    )
    risks = job.db.keep_all(chain([_RISKS.empty_table()], map(pa.table, _risks(model.on_gpu(0), probes, histories))))
    added = ", ".join(f"{{{name}}} AS {name}" for name in shared)
    query = f"SELECT *, {added} FROM {{risks}} ANTI JOIN {{ruled_out}} USING (person_id, target)"
    return job.db.sql(query, risks=risks, ruled_out=ruled_out, **shared)


def _on_spark(
    job: Publication, model: Model, probes: Probes, people: Relation, ruled_out: Relation, shared: Mapping[str, str]
) -> "DataFrame":
    from pyspark.sql import functions as F
    from pyspark.sql.pandas.types import from_arrow_schema

    from phevec.history_rows import history_rows
    from phevec.modeling.serving.scoring import spread

    scored = job.scratch(people.select("person_id", "index_date", "split", "birth_date", *TRAITS, "age", "n_codes"))
    events = job.read(CODE_EVENT).join(scored.select("person_id", "index_date"), "person_id")
    withheld = F.broadcast(job.scratch(withheld_events(job.db, people, job.build.as_of)))
    known = events.where("event_date <= index_date").join(withheld, list(WITHHELD), "anti")
    histories = history_rows(known.drop("index_date"), scored.drop("index_date"))
    histories = histories.join(scored.select("person_id", "index_date", "age", "n_codes"), "person_id")
    rows = spread(histories).mapInArrow(
        partial(_partition, model.to_files(), probes.to_bytes()), from_arrow_schema(_RISKS)
    )
    rows = rows.join(job.scratch(ruled_out), ["person_id", "target"], "anti")
    return rows.withColumns({name: F.lit(value) for name, value in shared.items()})


def _partition(
    model_files: dict[str, bytes], probes: bytes, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from phevec.modeling.serving.scoring import on_executor

    return _risks(on_executor(model_files), Probes.from_bytes(probes), batches)


def _risks(model: Model, probes: Probes, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    targets = pa.array(probes.targets)
    for batch in batches:
        for start in range(0, batch.num_rows, _PEOPLE_PER_BATCH):
            people = batch.slice(start, _PEOPLE_PER_BATCH)
            encoded = None if model.method == DEMOGRAPHICS else model.encode(Histories.from_arrow(people))
            risks = probes.risks(people.select(["age", "n_codes", *TRAITS]).to_pandas(), encoded)
            person, target = np.divmod(np.arange(risks.size), len(targets))
            own = [people[name].take(person) for name in ("person_id", "index_date")]
            yield pa.record_batch([*own, targets.take(target), risks.ravel()], _RISKS)
