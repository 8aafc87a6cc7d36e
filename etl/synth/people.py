"""Who the people of a chunk are, when they are observed, and which planted subtype awaits them."""

from dataclasses import dataclass

import numpy as np

from phevec.etl.synth.timeline import FIRST_DAY, LAST_DAY, NEVER, YEAR, days
from phevec.etl.synth.world import OLDEST, World

SHORTEST_FOLLOW_UP = 3653
LEAVING_SHARE = 0.15
OLDEST_AT_ENTRY = 88
YEARS_BEFORE_ONSET = 3


@dataclass(frozen=True)
class People:
    site: np.ndarray
    female: np.ndarray
    race: np.ndarray
    hispanic: np.ndarray
    deprivation: np.ndarray
    birth: np.ndarray
    entry: np.ndarray
    # The last day of observation, unless death comes first.
    leaving: np.ndarray
    # An index into the world's planted groups, or -1.
    group: np.ndarray
    planted_onset: np.ndarray

    def __len__(self) -> int:
        return len(self.site)

    def age(self, day: np.ndarray | int, person: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.clip((day - self.birth[person]) / YEAR, 0, OLDEST).astype(int)


def draw_people(world: World, size: int, rng: np.random.Generator) -> People:
    site = rng.choice(len(world.catalogue.sites), size, p=world.of_sites("share"))
    # As in a growing health system, more people enter late than early.
    spare = LAST_DAY - FIRST_DAY - SHORTEST_FOLLOW_UP
    entry = FIRST_DAY + (spare * rng.beta(3, 1, size)).astype(int)
    leaves = rng.random(size) < LEAVING_SHARE
    leaving = np.where(leaves, rng.integers(entry + SHORTEST_FOLLOW_UP, LAST_DAY + 1), LAST_DAY)

    mean_age, spread = world.of_sites("age")[site].T
    drawn = rng.normal(mean_age, spread, size)
    entry_age = np.where(drawn > OLDEST_AT_ENTRY, 2 * OLDEST_AT_ENTRY - drawn, drawn).clip(0)
    birth = entry - days(entry_age)
    female = rng.random(size) < 0.5

    # The subtype is drawn first and sets age and sex. The other way round, a site's age mix would leak into it.
    shares = [group.disease.share / len(group.disease.subtypes) for group in world.groups]
    group = rng.choice(len(shares) + 1, size, p=[1 - sum(shares), *shares]) - 1
    earliest = entry + days(YEARS_BEFORE_ONSET)
    onset = np.where(group >= 0, earliest + ((leaving - earliest) * rng.beta(1, 1.3, size)).astype(int), NEVER)
    for number, planted in enumerate(world.groups):
        members = np.flatnonzero(group == number)
        birth[members] = onset[members] - days(rng.uniform(*planted.subtype.onset_age, len(members)))
        female[members] = rng.random(len(members)) < planted.subtype.female

    return People(
        site=site,
        female=female.astype(int),
        race=rng.multinomial(1, world.of_sites("races")[site]).argmax(axis=1),
        hispanic=rng.random(size) < world.of_sites("hispanic")[site],
        deprivation=1 + rng.binomial(4, (world.of_sites("deprivation")[site] - 1) / 4),
        birth=birth,
        entry=entry,
        leaving=leaving,
        group=group,
        planted_onset=onset,
    )
