"""Shape a model's vectors into the embedding tables."""

import json

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.modeling.model import Model
from phevec.modeling.vocabulary import UNKNOWN


def person_vectors(model: Model, encoded: DataFrame) -> DataFrame:
    return _with_features(model, encoded.where(F.col("year").isNull()))


def year_vectors(model: Model, encoded: DataFrame) -> DataFrame:
    validity = {
        "valid_from": F.make_date(F.col("year") + 1, F.lit(1), F.lit(1)),
        "valid_to": F.make_date(F.coalesce("next_year", F.lit(9999)), F.lit(12), F.lit(31)),
    }
    return _with_features(model, encoded.where(F.col("year").isNotNull())).withColumns(validity)


def code_vectors(model: Model) -> pa.Table | None:
    """The known tokens' vectors, if the method has any. A token that it gave no direction is left out."""
    vectors = model.encoder.token_vectors()
    if vectors is None:
        return None
    norms = np.linalg.norm(vectors.astype(np.float64), axis=1)
    tokens = [token for token in range(len(model.vocabulary)) if token != UNKNOWN and norms[token] != 0]
    names = [model.vocabulary.names[token].split(":", 1) for token in tokens]
    columns = {
        "vocabulary_id": [vocabulary for vocabulary, _ in names],
        "code": [code for _, code in names],
        "embedding": pa.array(list(vectors[tokens]), pa.list_(pa.float32())),
        "norm": norms[tokens],
    }
    return pa.table(columns)


def _with_features(model: Model, encoded: DataFrame) -> DataFrame:
    if not model.encoder.is_sparse:
        return encoded
    # One folded constant, because a literal list costs a call to the JVM for each name.
    names = F.from_json(F.lit(json.dumps(list(model.vocabulary.names))), "array<string>")

    def name_of(token: Column) -> Column:
        return F.get(names, token)

    return encoded.withColumn("features", F.map_from_arrays(F.transform("tokens", name_of), "embedding"))
