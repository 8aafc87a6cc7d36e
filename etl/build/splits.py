"""The splits that a MEDS dataset lists, which go before the hash of a person's id."""

import hashlib
from collections import Counter
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.build.people import split_of
from phevec.etl.sources.reader import Cdm
from phevec.split import SplitSettings


def settled_splits(cdm: Cdm, settings: SplitSettings) -> tuple[Cdm, SplitSettings]:
    """The CDM with the list that decides, and the split as the build and its models record it.

    A list that agrees with the hash, as an export's does, is the same split as none.
    """
    if cdm.extras.splits is None:
        return cdm, settings
    listed = cdm.extras.splits.withColumn("drawn", split_of(F.col("person_id"), settings))
    cells = listed.groupBy("split", "drawn").agg(F.bit_xor(F.xxhash64("person_id"))).collect()
    # A list without validation or test people gives up some of its training people.
    lacking = sorted({"validation", "test"} - {split for split, _, _ in cells})
    kept = listed.where(~((F.col("split") == "train") & F.col("drawn").isin(lacking))).drop("drawn")
    cdm = replace(cdm, extras=replace(cdm.extras, splits=kept))
    if all(split == drawn or (split == "train" and drawn in lacking) for split, drawn, _ in cells):
        return cdm, settings
    members = Counter[str]()
    for split, _, digest in cells:
        members[split] ^= digest
    return cdm, settings.with_list(hashlib.sha256(str(sorted(members.items())).encode()).hexdigest()[:12])


def with_listed_splits(people: DataFrame, cdm: Cdm) -> DataFrame:
    """`people` have the `split` of their hash."""
    if cdm.extras.splits is None:
        return people
    listed = people.join(cdm.extras.splits.withColumnRenamed("split", "listed"), "person_id", "left")
    return listed.withColumn("split", F.coalesce("listed", "split")).drop("listed")
