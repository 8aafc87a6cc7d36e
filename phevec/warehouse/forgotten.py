"""The people whom `phevec forget` erased, kept as salted digests so that later builds leave them out."""

import hashlib
import secrets
from collections.abc import Iterable

import pyarrow as pa
from pydantic import BaseModel, Field
from pyspark.sql import DataFrame
from pyspark.sql import functions as F


class Forgotten(BaseModel, frozen=True):
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    digests: tuple[str, ...] = ()

    def including(self, person_ids: Iterable[int]) -> "Forgotten":
        added = {hashlib.sha256(f"{self.salt}:{person_id}".encode()).hexdigest() for person_id in person_ids}
        return Forgotten(salt=self.salt, digests=tuple(sorted(added.union(self.digests))))

    def mark(self, rows: DataFrame, person_id: str = "person_id") -> DataFrame:
        """`rows` with one more column, the boolean `forgotten`. The id column must be a bigint."""
        if not self.digests:
            return rows.withColumn("forgotten", F.lit(False))
        listed = rows.sparkSession.createDataFrame(pa.table({"_digest": self.digests}))
        digest = F.sha2(F.concat(F.lit(f"{self.salt}:"), F.col(person_id).cast("string")), 256)
        joined = rows.join(F.broadcast(listed), digest == F.col("_digest"), "left")
        return joined.withColumn("forgotten", F.col("_digest").isNotNull()).drop("_digest")
