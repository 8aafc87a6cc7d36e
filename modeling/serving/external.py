"""Vectors that were made elsewhere, in the place of a model: they are looked up by date, and nothing is encoded."""

from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.errors import InputError
from phevec.histories import Histories
from phevec.modeling.method import Encoder, MethodSettings
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import LoadedModel, ModelVersion, Registry
from phevec.modeling.serving.site_registry import no_encoder
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.external import ExternalVectors
from phevec.warehouse.publish import Publication

if TYPE_CHECKING:
    import pandas as pd

_ROWS_PER_BATCH = 4096


class StoredVectors(Encoder):
    """The vector on a day is the person's latest that is dated on or before it."""

    years_accumulate = False

    def __init__(self, db: Database, entry: ExternalVectors, as_of: date | None = None) -> None:
        self._db, self.entry, self.model_id = db, entry, entry.model_id
        query = """SELECT person_id, vector_date, valid_to, embedding FROM {external_embedding}
            WHERE model_id = {model_id} AND vector_date <= {last_day}"""
        self.rows = db.sql(query, model_id=entry.model_id, last_day=as_of or date.max)

    @property
    def dimension(self) -> int:
        return self.entry.dimension

    def encode(self, histories: Histories) -> np.ndarray:
        raise no_encoder(self.model_id)

    def dated(self, rows: Relation, column: str) -> Relation:
        """`rows`, which have person_id and index_date, with the date of each one's vector, or null."""
        query = f"""SELECT asked.*, vector_date AS {column} FROM {{asked}} LEFT JOIN {{vectors}}
            ON vectors.person_id = asked.person_id AND index_date BETWEEN vector_date AND valid_to"""
        return self._db.sql(query, asked=rows, vectors=self.rows)

    def at(self, rows: "pd.DataFrame") -> np.ndarray:
        """One vector for each of `rows`, which all have one."""
        matrix = np.full((len(rows), self.dimension), np.nan, np.float32)
        for batch in self._db.batches(self._found(rows).select("place, embedding"), _ROWS_PER_BATCH):
            values = pc.list_flatten(batch["embedding"]).to_numpy()
            matrix[batch["place"].to_numpy()] = values.reshape(len(batch), self.dimension)
        if np.isnan(matrix[:, 0]).any():
            raise InputError(f"{self.model_id} has no vector for some of these people on their index date.")
        return matrix

    def ages(self, rows: "pd.DataFrame") -> np.ndarray:
        """In days, on the index date, in no order."""
        return self._found(rows).select("index_date - vector_date AS days").to_arrow_table()["days"].to_numpy()

    def _found(self, rows: "pd.DataFrame") -> Relation:
        asked = {name: rows[name].to_numpy() for name in ("person_id", "index_date")} | {"place": np.arange(len(rows))}
        query = "FROM {vectors} JOIN {asked} USING (person_id) WHERE index_date BETWEEN vector_date AND valid_to"
        return self._db.sql(query, vectors=self.rows, asked=pa.table(asked))


def stored_vectors(model: Model) -> StoredVectors | None:
    """None for a model that encodes."""
    return model.encoder if isinstance(model.encoder, StoredVectors) else None


def model_or_external(job: Publication, registry: Registry, reference: str) -> LoadedModel:
    """For an analysis that needs vectors only at given dates."""
    if (entry := job.manifest.external_named(reference)) is None:
        return registry.loaded(reference)
    vectors, nothing_known = (
        StoredVectors(job.db, entry, job.build.as_of),
        Vocabulary([UNKNOWN_NAME], [0], {}, unseen=()),
    )
    model = Model(entry.name, MethodSettings.parse({}), nothing_known, vectors, job.build, is_foreign=True)
    return LoadedModel(ModelVersion(entry.name, entry.version, run_id="", aliases=()), model)
