"""Two subtypes whose every count is chosen. The covariates are constant, so that adjusted ratios are crude ones."""

import gzip

import numpy as np
import pandas as pd

from phevec.analytics.subtypes.analysis import analyse
from phevec.analytics.subtypes.cases import Cases
from phevec.analytics.subtypes.explorer.section import section
from phevec.analytics.subtypes.settings import SubtypeSettings
from tests.analytics.subtypes.planted import DISEASE, clumps, people_of, provenance_of

SETTINGS = SubtypeSettings(resamples=5, max_components=3)
SIZES = (124, 87)
HOLDERS = {
    "201": (60, 1),
    "202": (75, 2),
    "203": (45, 3),
    "204": (90, 7),
    "205": (122, 40),
    "301": (2, 50),
    "302": (4, 35),
    "303": (9, 60),
    "304": (50, 84),
    "401": (80, 25),
}
"""Of each phecode, in the two subtypes."""


def analysis_of(holders=HOLDERS, men=(0, 0), dead_by_landmark=0, later_deaths=5):
    """The last two are of the second subtype."""
    rng, group = np.random.default_rng(0), np.repeat([0, 1], SIZES)
    place = np.concatenate([np.arange(size) for size in SIZES])
    is_dead = (group == 1) & (place < dead_by_landmark)
    from_last = np.array(SIZES)[group] - 1 - place
    people = people_of(
        rng,
        len(group),
        onset_age=60.0,
        sex=np.where(place < np.array(men)[group], "male", "female"),
        race="a",
        site="1",
        died_by_landmark=is_dead,
        follow_up=np.where(is_dead, 0, 0.1 + from_last / 20),
        died=np.where(group == 0, place % 2 == 0, from_last < later_deaths),
    )
    held = pd.concat(
        pd.DataFrame({"case": np.flatnonzero(place < np.array(counts)[group]), "phecode": phecode})
        for phecode, counts in holders.items()
    ).assign(years_after_onset=-1.0, by_landmark=True)
    cases = Cases(people, held.reset_index(drop=True), clumps(rng, group, 20), np.zeros((len(group), 50)))
    codes = list(holders)
    catalogue = pd.DataFrame({"name": [f"Disease {code}" for code in codes], "category": "all", "family": codes}, codes)
    return analyse(DISEASE, cases, catalogue, SETTINGS)


def section_of(analysis, unassigned=0):
    return gzip.decompress(section(analysis, provenance_of(analysis, unassigned))).decode()
