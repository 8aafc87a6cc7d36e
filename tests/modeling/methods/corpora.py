"""Small populations with a planted structure, and a quick way to fit a method on them."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from phevec.histories import Histories
from phevec.modeling.methods import method_named
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from tests.people import history_table

GROUPS = 3
CODES_PER_GROUP = 8


def day(year, offset=0):
    return (date(year, 1, 1) + timedelta(int(offset))).isoformat()


def code(group, number):
    return f"ICD9CM:{group + 1}0{number}"


def grouped_people(count, seed, events=12):
    """Person `i` draws codes from group `i % GROUPS` alone, between 2010 and 2013. Age and sex are noise."""
    random = np.random.default_rng(seed)
    rows = []
    for person in range(count):
        size = random.integers(events // 2, events + 1)
        drawn = zip(random.integers(4 * 365, size=size), random.integers(CODES_PER_GROUP, size=size), strict=True)
        history = [(day(2010, offset), code(person % GROUPS, number)) for offset, number in drawn]
        birth, sex = day(int(random.integers(1950, 1960))), str(random.choice(["female", "male"]))
        rows.append(history_table({person: history}, birth=birth, sex=sex))
    return Histories.from_arrow(pa.concat_tables(rows))


def in_batches(histories, size):
    people = np.arange(len(histories))
    return [histories.take(people[start : start + size]) for start in people[::size]]


def grouped_corpus(train=240, validation=60, test=60, **options):
    counts = {"train": train, "validation": validation, "test": test}
    return MemoryCorpus(
        {
            split: in_batches(grouped_people(count, seed, **options), 120)
            for seed, (split, count) in enumerate(counts.items())
            if count
        }
    )


def fit(name, corpus, **settings):
    """The encoder, and the journal of its training."""
    method, journal = method_named(name), MemoryJournal()
    return method.fit(corpus, method.settings.parse(settings), journal), journal


def nearest_neighbour_shares_group(vectors):
    """The share of `grouped_people` whose most similar other person is of their group. Chance is a third."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = unit @ unit.T - 2 * np.eye(len(unit))
    return np.mean(similarity.argmax(axis=1) % GROUPS == np.arange(len(unit)) % GROUPS)
