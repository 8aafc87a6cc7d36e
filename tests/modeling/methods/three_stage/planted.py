"""A small world with a known truth: each person has lifelong conditions, each with its own codes."""

import numpy as np

from phevec.modeling.methods.three_stage.settings import THREE_STAGE
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from tests.people import histories_of

CONDITIONS = 12
CODES = 6
SMALL = {
    "vae": {"weeks_per_bin": 52, "hidden": [32], "steps": 40},
    "transformer": {"layers": 1, "heads": 2, "feed_forward": 32, "learning_rate": 0.02, "steps": 200},
    "siamese": {"hidden": 64, "next_year_hidden": [32], "learning_rate": 0.003, "steps": 150},
}


def planted_people(count, seed, years=(2010, 2011, 2012, 2014), codes_per_condition=3):
    rng = np.random.default_rng(seed)
    people = {}
    for person in range(count):
        conditions = rng.choice(CONDITIONS, size=2, replace=False)
        people[seed * 10_000 + person] = [
            (f"{year}-0{rng.integers(1, 10)}-15", f"ICD9CM:{100 + condition}.{code}")
            for year in years
            for condition in conditions
            for code in rng.choice(CODES, size=codes_per_condition, replace=False)
        ]
    return people


def planted_corpus(train=300, validation=40, test=80, **options):
    sizes = {"train": train, "validation": validation, "test": test}
    return MemoryCorpus(
        {
            split: [histories_of(planted_people(size, seed, **options))] if size else []
            for seed, (split, size) in enumerate(sizes.items())
        },
        min_people=2,
    )


def fit(corpus, method=THREE_STAGE, journal=None, steps=None, **values):
    """The encoder, its settings and its journal. `steps` shortens every stage."""
    stages = {name: stage | ({"steps": steps} if steps else {}) for name, stage in SMALL.items()}
    settings = method.settings.parse(
        {name: stages[name] for name in stages.keys() & method.settings.model_fields} | values
    )
    journal = journal or MemoryJournal()
    return method.fit(corpus, settings, journal), settings, journal
