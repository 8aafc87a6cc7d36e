"""Two digests of a site's whole population, by which it recognises a kit that it made."""

import hashlib

import numpy as np

from phevec.warehouse.database import Database, Relation
from phevec.warehouse.hashing import define_xxhash64

_BITS = 256
_MIN_AGREEING_BITS = 168
"""Unrelated populations agree on 128 bits with a standard deviation of 8, and those that share half on 171."""


def exact_digest(db: Database, people: Relation) -> str:
    """Changes with any person_id or birth date. A date is hashed as its day number, as Spark does."""
    define_xxhash64(db)
    query = "SELECT bit_xor(xxhash64(person_id, (birth_date - DATE '1970-01-01')::INTEGER)) FROM {people}"
    [(combined,)] = db.sql(query, people=people).fetchall()
    return hashlib.sha256(str(combined).encode()).hexdigest()[:16]


def sketch_of(db: Database, people: Relation) -> str:
    """A SimHash, which changes little when some people come or go. Each bit is a majority vote of everyone's hash."""
    votes = np.zeros(_BITS, np.int64)
    for batch in db.batches(people.select("unhex(sha256(concat_ws(':', person_id, birth_date)))")):
        bits = np.unpackbits(np.frombuffer(b"".join(batch[0].to_pylist()), np.uint8)).reshape(-1, _BITS)
        votes += 2 * bits.sum(axis=0, dtype=np.int64) - len(bits)
    return np.packbits(votes > 0).tobytes().hex()


def share_people(sketch: str, other: str) -> bool:
    return _BITS - (int(sketch, 16) ^ int(other, 16)).bit_count() >= _MIN_AGREEING_BITS
