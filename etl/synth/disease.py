"""What befalls people, whether or not it is ever coded: onsets, acute episodes and death."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phevec.etl.synth.people import People
from phevec.etl.synth.timeline import NEVER, NEW_YEARS, YEAR, days
from phevec.etl.synth.world import OLDEST, World

STEPS_BEFORE_ENTRY = 8
# Multiplied risks would otherwise make some conditions certain.
HIGHEST_HAZARD = 0.6
HIGHEST_MORTALITY_RATIO = 25

SHARE_WITH_COMORBIDITY, SHARE_GAINING_LATER = 0.92, 0.6
PLANTED_RECURRENCE = 0.35
DAYS_SURVIVED_AT_LEAST = 60

RARE_EPISODES_A_YEAR = 0.22
RARE_SHARE_IN_WEAK_SYSTEM = 0.65
RARE_PROGRESSION = 0.4
AGE_BAND = 5


class Episodes(NamedTuple):
    """The onset of a chronic condition, which may precede entry, or one bout of an acute one."""

    person: np.ndarray
    condition: np.ndarray
    day: np.ndarray


def join(parts: list[Episodes]) -> Episodes:
    return Episodes(*map(np.concatenate, zip(*parts, strict=True)))


def common_course(world: World, people: People, rng: np.random.Generator) -> tuple[Episodes, np.ndarray]:
    """Episodes of the catalogue's conditions, year by year, and each person's day of death (NEVER if unobserved)."""
    chronic = world.chronic[: world.n_common, None]
    rate = world.rate[: world.n_common].reshape(world.n_common, -1)
    susceptibility = _susceptibility(world, people, rng)
    # By condition and person. For an acute condition it is the day from which a planted subtype makes it recur.
    onset, death = _planted_course(world, people, rng)

    def hazard(present: np.ndarray, day: np.ndarray | int) -> np.ndarray:
        by_age = rate.take(people.female * (OLDEST + 1) + people.age(day), axis=1)
        return np.minimum(by_age * susceptibility * np.exp(world.log_risk @ present), HIGHEST_HAZARD)

    def strikes(chance: np.ndarray) -> np.ndarray:
        return rng.random(chance.shape, np.float32) < chance

    step = (people.entry - people.birth) // STEPS_BEFORE_ENTRY
    for number in range(STEPS_BEFORE_ENTRY):
        day = people.birth + step * number + step // 2
        exposure = hazard(chronic & (onset < day), day) * (step / YEAR).astype(np.float32)
        onset = np.where(chronic & (onset > day) & strikes(-np.expm1(-exposure)), day, onset)

    episodes = []
    recent = np.zeros(onset.shape, bool)
    for first, following in pairwise(NEW_YEARS.tolist()):
        begun = onset < first
        present = (chronic & begun) | recent
        chance = hazard(present, first)
        chance[~chronic & begun & (chance > 0)] = PLANTED_RECURRENCE
        condition, person = np.nonzero(strikes(chance) & (people.entry < following))
        day = rng.integers(first, following, len(person))
        condition, person, day = (column[day >= people.entry[person]] for column in (condition, person, day))

        lasts = world.chronic[condition]
        np.minimum.at(onset, (condition[lasts], person[lasts]), day[lasts])
        episodes.append(Episodes(person[~lasts], condition[~lasts], day[~lasts]))
        recent[:] = False
        recent[condition[~lasts], person[~lasts]] = True

        last_day = rng.integers(first, following, len(people))
        dies = strikes(_mortality(world, people, present, first)) & (last_day > people.entry)
        death = np.where(dies, np.minimum(death, last_day), death)

    condition, person = np.nonzero(chronic & (onset < NEVER))
    episodes.append(Episodes(person, condition, onset[condition, person]))
    return join(episodes), np.where(death <= people.leaving, death, NEVER)


def rare_course(world: World, people: People, rng: np.random.Generator) -> Episodes:
    """Episodes of the long tail. They gather in one weak body system per person, and some lead to the next phecode."""
    everyone = np.arange(len(people))
    cumulative = _rare_chances(world)
    n_systems = cumulative.shape[1] - 1
    weak_system = rng.integers(n_systems, size=len(people))

    def draw(person: np.ndarray, day: np.ndarray, *, only_chronic: bool) -> Episodes:
        system = np.where(rng.random(len(person)) < RARE_SHARE_IN_WEAK_SYSTEM, weak_system[person], n_systems)
        stratum = (int(only_chronic), system, people.female[person], people.age(day, person) // AGE_BAND)
        row = np.ravel_multi_index(stratum, cumulative.shape[:-1])
        found = np.searchsorted(cumulative.ravel(), row + rng.random(len(person)), side="right")
        return Episodes(person, world.n_common + found % cumulative.shape[-1], day)

    # Everyone brings a lasting condition or more, which makes their years recognisably theirs.
    bearer = np.repeat(everyone, 1 + rng.poisson(0.4, len(people)))
    brought = draw(bearer, np.maximum(people.entry - 1, people.birth)[bearer], only_chronic=True)
    years = (people.leaving - people.entry) / YEAR
    person = np.repeat(everyone, rng.poisson(RARE_EPISODES_A_YEAR * years * rng.gamma(3, 1 / 3, len(people))))
    new = draw(person, rng.integers(people.entry[person], people.leaving[person]), only_chronic=False)

    leads_on = (rng.random(len(person)) < RARE_PROGRESSION) & (new.condition + 1 < len(world.conditions))
    delay = days(rng.uniform(0.5, 1.5, leads_on.sum()))
    sequel = Episodes(person[leads_on], new.condition[leads_on] + 1, new.day[leads_on] + delay)

    person, condition, day = join([brought, new, sequel])
    possible = world.age_profile[condition, people.female[person], people.age(day, person)] > 0
    return Episodes(person[possible], condition[possible], day[possible])


def _susceptibility(world: World, people: People, rng: np.random.Generator) -> np.ndarray:
    """A lifelong multiplier by condition and person. Conditions of one body system share it, so they come together."""
    by_system = rng.normal(-0.25, 0.65, (world.system.max() + 1, len(people)))
    overall = rng.normal(0, 0.25, len(people)) + 0.08 * (people.deprivation - 3)
    return (np.exp(by_system + overall)[world.system] * world.site_factor[:, people.site]).astype(np.float32)


def _mortality(world: World, people: People, present: np.ndarray, day: int) -> np.ndarray:
    """The chance of dying within the year: Gompertz's law, scaled by disease, sex and deprivation."""
    by_age = 0.0002 + 1.1e-5 * np.exp(0.092 * people.age(day))
    by_disease = np.minimum(np.exp((world.log_mortality @ present)[0]), HIGHEST_MORTALITY_RATIO)
    return -np.expm1(-by_age * by_disease * np.exp(0.08 * (people.deprivation - 3) - 0.25 * people.female))


def _planted_course(world: World, people: People, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The onsets and deaths that the planted subtypes bring."""
    onset = np.full((world.n_common, len(people)), NEVER)
    death = np.full(len(people), NEVER)
    for number, group in enumerate(world.groups):
        members = np.flatnonzero(people.group == number)
        start, subtype = people.planted_onset[members], group.subtype
        onset[world.number[group.disease.condition], members] = start
        death[members] = start + DAYS_SURVIVED_AT_LEAST + days(rng.exponential(1 / subtype.hazard, len(members)))
        for names, share, years in (
            (subtype.before, SHARE_WITH_COMORBIDITY, (-16, -5)),
            (subtype.at_onset, SHARE_WITH_COMORBIDITY, (0, 0)),
            (subtype.later, SHARE_GAINING_LATER, (1, 4)),
        ):
            for name in names:
                condition = world.number[name]
                youngest = people.birth[members] + days(world.conditions[condition].ages[0])
                day = np.maximum(start + days(rng.uniform(*years, len(members))), youngest)
                onset[condition, members] = np.where(rng.random(len(members)) < share, day, NEVER)
    return onset, death


@cache
def _rare_chances(world: World) -> np.ndarray:
    """Cumulative chances of each rare condition, by course (any, chronic), body system (last: any), sex and age band.

    Each row is raised by its own number, so that one sorted search draws from all of them.
    """
    rare = slice(world.n_common, None)
    band_middles = np.minimum(np.arange(0, OLDEST + 1, AGE_BAND) + AGE_BAND // 2, OLDEST)
    weight = world.rate[rare][:, :, band_middles].transpose(1, 2, 0).astype(float)
    systems = np.array([condition.system for condition in world.conditions[rare]])
    # Where a system has nothing for an age or sex, the small weight on the other systems takes over.
    in_system = np.array([*(np.where(systems == name, 1, 0.002) for name in np.unique(systems)), np.ones(len(systems))])
    of_course = np.array([np.ones(len(systems)), world.chronic[rare]])
    cumulative = np.cumsum(of_course[:, None, None, None] * in_system[:, None, None] * weight, axis=-1)
    cumulative /= cumulative[..., -1:]
    return cumulative + np.arange(cumulative[..., 0].size).reshape(*cumulative.shape[:-1], 1)
