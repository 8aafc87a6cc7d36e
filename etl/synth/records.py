"""What the sites write down about people's episodes: visits, and the codes of each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phevec.etl.synth.disease import Episodes
from phevec.etl.synth.people import People
from phevec.etl.synth.timeline import NEVER, NEW_YEARS, year_number
from phevec.etl.synth.world import World

# A visit's setting is a sum of these: 0 is an outpatient visit, and 3 an admission through the emergency room.
EMERGENCY, ADMISSION = 1, 2
ROUTINE_VISITS_A_YEAR = 2
FOLLOW_UP_IF_CHRONIC, FOLLOW_UP_IF_ACUTE = 0.6, 0.2
FLARE_RATIO = 0.3
TESTED_SHARE, TREATED_SHARE = 0.45, 0.8


class Contacts(NamedTuple):
    """The days on which an episode is diagnosed."""

    episode: np.ndarray
    day: np.ndarray
    setting: np.ndarray
    is_first: np.ndarray


@dataclass(frozen=True)
class Records:
    """Visits in order of person and day, one a day at most, and their distinct codes."""

    visit_person: np.ndarray
    visit_start: np.ndarray
    visit_end: np.ndarray
    visit_setting: np.ndarray
    event_visit: np.ndarray
    event_code: np.ndarray


def record(
    world: World, people: People, episodes: Episodes, end: np.ndarray, icd10_from: int, rng: np.random.Generator
) -> Records:
    """Nothing is recorded before a person's entry or after their `end`."""
    parts = [*_first_contacts(world, people, episodes, rng), *_later_contacts(world, people, episodes, end, rng)]
    contacts = Contacts(*map(np.concatenate, zip(*parts, strict=True)))
    person = episodes.person[contacts.episode]
    observed = (contacts.day >= np.maximum(people.entry[person], episodes.day[contacts.episode])) & (
        contacts.day <= end[person]
    )
    contacts, person = Contacts(*(column[observed] for column in contacts)), person[observed]

    person_days, visit = np.unique(person * NEVER + contacts.day, return_inverse=True)
    visit_person, start = np.divmod(person_days, NEVER)
    setting = np.zeros(len(start), int)
    np.bitwise_or.at(setting, visit, contacts.setting)
    nights = np.where(setting & ADMISSION, rng.geometric(0.25, len(start)), 0)
    # A stay ends by the person's next visit, so that visits never overlap.
    next_start = np.append(person_days[1:], np.iinfo(int).max) - visit_person * NEVER
    visit_end = np.minimum.reduce([start + nights, next_start - 1, end[visit_person]])

    # An episode keeps its place in the list of codes, so a person's wording persists, across the ICD switch too.
    wording = rng.random(len(episodes.day)) ** world.of_sites("usual_code")[people.site[episodes.person]]
    condition, place = episodes.condition[contacts.episode], wording[contacts.episode]
    icd9, icd10 = world.icd9.pick(condition, place), world.icd10.pick(condition, place)
    coded = [(visit, np.where(contacts.day < icd10_from, icd9, icd10))]
    for procedures, chance in ((world.tests, TESTED_SHARE), (world.treatment, TREATED_SHARE * contacts.is_first)):
        done = (procedures.length[condition] > 0) & (rng.random(len(visit)) < chance)
        coded.append((visit[done], procedures.pick(condition[done], rng.random(done.sum()))))
    billed = (setting == 0) & (rng.random(len(start)) < world.of_sites("office_codes")[people.site[visit_person]])
    for code, applies in zip(world.visit_codes, (billed, setting & EMERGENCY, setting & ADMISSION), strict=True):
        coded.append((np.flatnonzero(applies), np.array(code)))

    n_codes = len(world.vocabulary.names)
    events = np.sort(np.concatenate([visits * n_codes + codes for visits, codes in coded]))
    event_visit, event_code = np.divmod(events[np.diff(events, prepend=-1) > 0], n_codes)
    return Records(visit_person, start, visit_end, setting, event_visit, event_code)


def _first_contacts(world: World, people: People, episodes: Episodes, rng: np.random.Generator) -> list[Contacts]:
    """The day on which an episode begins, and often a follow-up some weeks later."""
    new = np.flatnonzero(episodes.day >= people.entry[episodes.person])
    condition, day = episodes.condition[new], episodes.day[new]
    first = Contacts(new, day, _setting(world, condition, 1, rng), np.ones(len(new), bool))

    chance = np.where(world.chronic[condition], FOLLOW_UP_IF_CHRONIC, FOLLOW_UP_IF_ACUTE)
    # A planted case always returns, so that it also counts where a case needs two dates.
    returns = (rng.random(len(new)) < chance) | world.is_planted[condition]
    return [first, _routine(new[returns], day[returns] + rng.integers(7, 45, returns.sum()))]


def _later_contacts(
    world: World, people: People, episodes: Episodes, end: np.ndarray, rng: np.random.Generator
) -> list[Contacts]:
    """Each year a chronic condition may be noted at one of the person's routine visits, and it may flare."""
    lasting = np.flatnonzero(world.chronic[episodes.condition])
    bearer = episodes.person[lasting]
    first_year = np.maximum(year_number(episodes.day[lasting]) + 1, year_number(people.entry[bearer]))
    n_years = np.maximum(year_number(end[bearer]) + 1 - first_year, 0)
    episode = np.repeat(lasting, n_years)
    year = np.arange(len(episode)) + np.repeat(first_year - (np.cumsum(n_years) - n_years), n_years)
    person = episodes.person[episode]

    # Routine visits fall within the observed part of a year, so that a first or last year is not left bare.
    opens = np.maximum(NEW_YEARS[year], people.entry[person])
    length = np.minimum(NEW_YEARS[year + 1], people.leaving[person] + 1) - opens
    appointments = rng.random((len(people), len(NEW_YEARS), ROUTINE_VISITS_A_YEAR))
    when = appointments[person, year, rng.integers(ROUTINE_VISITS_A_YEAR, size=len(episode))]
    noted = rng.random(len(episode)) < world.of_sites("recording")[people.site[person]]
    routine = _routine(episode[noted], (opens + (when * length).astype(int))[noted])

    setting = _setting(world, episodes.condition[episode], FLARE_RATIO, rng)
    flares = setting > 0
    day = rng.integers(NEW_YEARS[year[flares]], NEW_YEARS[year[flares] + 1])
    return [routine, Contacts(episode[flares], day, setting[flares], np.zeros(len(day), bool))]


def _routine(episode: np.ndarray, day: np.ndarray) -> Contacts:
    return Contacts(episode, day, np.zeros(len(day), int), np.zeros(len(day), bool))


def _setting(world: World, condition: np.ndarray, ratio: float, rng: np.random.Generator) -> np.ndarray:
    # Mostly one draw of severity decides both, so that most admissions come through the emergency room.
    severity = rng.random(len(condition))
    other = np.where(rng.random(len(condition)) < 0.3, rng.random(len(condition)), severity)
    emergency, admitted = severity < ratio * world.emergency[condition], other < ratio * world.admission[condition]
    return EMERGENCY * emergency + ADMISSION * admitted
