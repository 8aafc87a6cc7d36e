"""Cases with three planted subtypes, made without a warehouse."""

import numpy as np
import pandas as pd

from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.explorer.section import Provenance

DISEASE = Disease("153", "Colorectal cancer", "153")
CATALOGUE = pd.DataFrame(
    [
        ("153", "Colorectal cancer", "neoplasms", "153"),
        ("198", "Secondary malignant neoplasm", "neoplasms", "198"),
        ("198.4", "Secondary neoplasm of liver", "neoplasms", "198"),
        ("428", "Heart failure", "circulatory system", "428"),
        ("555", "Colitis", "digestive", "555"),
        ("401", "Hypertension", "circulatory system", "401"),
        ("572", "Ascites", "digestive", "572"),
    ],
    columns=["phecode", "name", "category", "family"],
).set_index("phecode")
HAZARDS = np.array([0.4, 0.12, 0.03])


def people_of(rng, n, **columns):
    """Nothing about them depends on anything else."""
    defaults = {
        "onset_age": rng.normal(60, 10, n),
        "onset_year": rng.integers(2008, 2020, n),
        "sex": rng.choice(["female", "male"], n),
        "race": rng.choice(["a", "b", "c"], n, p=[0.6, 0.3, 0.1]),
        "ethnicity": "unknown",
        "site": rng.choice(["1", "2"], n),
        "n_events": rng.integers(5, 200, n),
        "n_codes": np.random.default_rng(n).integers(3, 40, n),
        "in_stay": False,
        "died_in_stay": False,
        "died_by_landmark": False,
        "died_later": False,
        "years_after_onset": rng.uniform(1, 12, n),
        **lifetimes(rng, np.full(n, 0.1)),
    }
    return pd.DataFrame(defaults | columns)


def lifetimes(rng, hazard):
    death, leaving = rng.exponential(1 / hazard), rng.uniform(1, 14, len(hazard))
    return {"follow_up": np.minimum(death, leaving), "died": death <= leaving}


def clumps(rng, group, distance=9.0):
    """Unit Gaussians in 50 dimensions, with this distance between any two centres."""
    return rng.normal(size=(len(group), 50)) + np.eye(50)[group] * distance / np.sqrt(2)


def planted_cases(sizes=(200, 150, 100), seed=0, **columns):
    """Returns the cases and their true groups: metastatic, cardiac and colitis, in order of hazard."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(len(sizes)), sizes)
    n = len(group)

    def holders(own):
        return np.flatnonzero(rng.random(n) < np.where(group == own, 0.8, 0.1))

    metastatic = holders(0)
    held = [
        ("153", np.arange(n), 0.0),
        ("198", metastatic, 0.0),
        ("198.4", metastatic, 0.0),
        ("428", holders(1), -3.0),
        ("555", holders(2), -3.0),
        ("401", np.flatnonzero(rng.random(n) < 0.4), -3.0),
        ("572", holders(0), 2.0),
    ]
    phecodes = pd.concat(
        pd.DataFrame({"case": cases, "phecode": phecode, "years_after_onset": years, "by_landmark": years <= 0})
        for phecode, cases, years in held
    )
    people = people_of(rng, n, **(lifetimes(rng, HAZARDS[group]) | columns))
    return Cases(people, phecodes.reset_index(drop=True), clumps(rng, group), clumps(rng, group, 4)), group


def provenance_of(analysis, unassigned=0):
    size = len(analysis.cases)
    return Provenance("a", "svd/1", "b", None, "a", size + unassigned, size, 11, synthetic=True, years_accumulate=False)
