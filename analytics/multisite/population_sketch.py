"""A SimHash of a site's people, which changes little when some come or go.

Each person's hash votes on each of 256 bits, and the majority wins. So every bit is a figure of the whole population.
"""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_BYTES = 32
_LEAST_AGREEMENT = 168
"""Unrelated populations agree on 128 bits with a standard deviation of 8, and those that share half on 171."""


def sketch_of(people: DataFrame) -> str:
    digest = F.sha2(F.concat_ws(":", "person_id", "birth_date"), 256)
    pairs = F.array(*(F.substring("digest", 2 * place + 1, 2) for place in range(_BYTES)))
    hashed = people.select(digest.alias("digest")).select(F.posexplode(pairs).alias("place", "byte"))
    votes = np.zeros((_BYTES, 8), np.int64)
    for place, byte, count in hashed.groupBy("place", "byte").count().collect():
        votes[place] += np.where(np.unpackbits(np.uint8(int(byte, 16))), count, -count)
    return np.packbits(votes > 0).tobytes().hex()


def share_people(sketch: str, other: str) -> bool:
    return 8 * _BYTES - (int(sketch, 16) ^ int(other, 16)).bit_count() >= _LEAST_AGREEMENT
