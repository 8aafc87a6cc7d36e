import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh64_intdigest

from phevec.xxh64 import hash_numbers, hash_texts


def test_texts_of_every_length_have_the_librarys_hash():
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("ab:é9"), length)) for length in list(range(45)) * 8]
    seeds = random.integers(2**64, size=len(texts), dtype=np.uint64)
    expected = [xxh64_intdigest(text.encode(), seed) for text, seed in zip(texts, seeds.tolist(), strict=True)]
    assert hash_texts(pa.array(["sliced off", *texts])[1:], seeds).tolist() == expected


@pytest.mark.parametrize("kind", [np.int32, np.int64, np.float64])
def test_numbers_have_the_librarys_hash(kind):
    random = np.random.default_rng(0)
    numbers, seeds = (1e6 * random.normal(size=50)).astype(kind), random.integers(2**64, size=50, dtype=np.uint64)
    expected = [xxh64_intdigest(one.tobytes(), seed) for one, seed in zip(numbers, seeds.tolist(), strict=True)]
    assert hash_numbers(numbers, seeds).tolist() == expected
