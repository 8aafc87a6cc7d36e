"""Apply a model and its probes to people's histories: in this process, or on a cluster's executors."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from phevec.analytics.evaluation.history_risks import RISKS, risks_of, with_covariates
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.histories import TRAITS
from phevec.modeling.model import Model
from phevec.modeling.serving.vectors import needs_spark
from phevec.progress import tracked
from phevec.warehouse.database import Relation
from phevec.warehouse.history_batches import passes
from phevec.warehouse.known import WITHHELD, stay_is_over, withheld_events
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, VISIT

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def score(
    job: Publication, model: Model, probes: Probes, people: Relation, ruled_out: Relation, shared: Mapping[str, str]
) -> "Relation | DataFrame":
    """The rows of `prediction`, for the `people` and `ruled_out` of a `ToScore`. `shared` has the other columns."""
    if needs_spark(job, people.sum("n_events").fetchall()[0][0] or 0):
        return _on_spark(job, model, probes, people, ruled_out, shared)
    histories = tracked(_histories(job, people), "Scoring", "people", len(people), size=len)
    scored = risks_of(model.on_gpu(0), probes, histories)
    risks = job.db.keep_all(chain([RISKS.empty_table()], map(pa.table, scored)))
    added = ", ".join(f"{{{name}}} AS {name}" for name in shared)
    query = f"SELECT *, {added} FROM {{risks}} ANTI JOIN {{ruled_out}} USING (person_id, target)"
    return job.db.sql(query, risks=risks, ruled_out=ruled_out, **shared)


def _histories(job: Publication, people: Relation) -> Iterator[pa.RecordBatch]:
    db, as_of = job.db, job.build.as_of
    stays = db.keep(db.read(VISIT).filter(f"{stay_is_over(as_of)} > start_date"))
    for events, own in passes(db, job.stored(CODE_EVENT), people):
        yield from with_covariates(db, own, as_of, code_event=events, visit=stays)


def _on_spark(
    job: Publication, model: Model, probes: Probes, people: Relation, ruled_out: Relation, shared: Mapping[str, str]
) -> "DataFrame":
    from pyspark.sql import functions as F
    from pyspark.sql.pandas.types import from_arrow_schema

    from phevec.history_rows import history_rows
    from phevec.modeling.serving.scoring import spread
    from phevec.warehouse.parcels import parcel, parcels

    scored = job.scratch(people.select("person_id", "index_date", "split", "birth_date", *TRAITS, "age", "n_codes"))
    events = job.read(CODE_EVENT).join(scored.select("person_id", "index_date"), "person_id")
    withheld = F.broadcast(job.scratch(withheld_events(job.db, people, job.build.as_of)))
    known = events.where("event_date <= index_date").join(withheld, list(WITHHELD), "anti")
    histories = history_rows(known.drop("index_date"), scored.drop("index_date"))
    histories = histories.join(scored.select("person_id", "index_date", "age", "n_codes"), "person_id")
    rows = spread(histories).mapInArrow(
        partial(_partition, parcels(job, model.to_files()), parcel(job, probes.to_bytes())), from_arrow_schema(RISKS)
    )
    rows = rows.join(job.scratch(ruled_out), ["person_id", "target"], "anti")
    return rows.withColumns({name: F.lit(value) for name, value in shared.items()})


def _partition(
    model_files: dict[str, bytes], probes: bytes, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from phevec.modeling.serving.scoring import on_executor

    return risks_of(on_executor(model_files), Probes.from_bytes(probes), batches)
