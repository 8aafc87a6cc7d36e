"""Who is in a study: their characteristics, and what became of them, as a page may show it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER
from phevec.analytics.evaluation.tasks.outcome import COMPETING, EVENT, numbered
from phevec.analytics.evaluation.tasks.study import Study
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.histories import TRAITS, UNKNOWN_TRAIT

GROUPS = {"Training": "train", "Validation": "validation", "Test": "test"}

_COMMON_FAMILIES, _MOST_LEVELS = 10, 8
_ROWS_PER_QUARTILE = 4


class Line(NamedTuple):
    name: str
    cells: list[str]
    """One for each of `GROUPS`."""


def characteristics(study: Study, data: StudyData, cells: Disclosure) -> Iterator[Line]:
    """Of each person at their first entry, so that every share is one of people."""
    assert study.survival
    is_first = ~study.rows["person_id"].duplicated().to_numpy()
    followed = np.max([np.minimum(times.leaves, times.recorded) for times in study.survival.times.values()], axis=0)
    people = study.rows[is_first].assign(followed=followed[is_first]).reset_index(drop=True)
    groups = [(people["split"] == split).to_numpy() for split in GROUPS.values()]

    def shares(name: str, has: np.ndarray) -> Line:
        return Line(name, [cells.share((has & inside).sum(), inside.sum()) for inside in groups])

    def quartiles(name: str, values: pd.Series, style: str = ",.0f") -> Line:
        enough = [cells.describes(inside.sum() // _ROWS_PER_QUARTILE) for inside in groups]
        found = [
            np.quantile(values[inside], [0.5, 0.25, 0.75]) if ok else None
            for inside, ok in zip(groups, enough, strict=True)
        ]
        return Line(
            f"{name}, median (quartiles)",
            ["" if q is None else f"{q[0]:{style}} ({q[1]:{style}} to {q[2]:{style}})" for q in found],
        )

    yield Line("People", [cells.count(inside.sum()) for inside in groups])
    yield quartiles("Age", np.floor(people["age"]))
    for trait in TRAITS:
        counts = people[trait].astype(str).value_counts().head(_MOST_LEVELS)
        for level in sorted(counts[cells.describes(counts)].index) if set(counts.index) != {UNKNOWN_TRAIT} else ():
            yield shares(f"{trait.capitalize()}: {level}", (people[trait] == level).to_numpy())
    yield quartiles("Year of entry", pd.Series([day.year for day in people["index_date"]]), ".0f")
    yield quartiles("Years observed before entry", people["days_observed"] / 365.25, ".1f")
    yield quartiles("Years of follow-up", people["followed"] / 365.25, ".1f")
    yield quartiles("Distinct codes at entry", people["n_codes"])
    for name, rows in _common_diseases(people, data):
        if cells.describes(len(rows)):
            yield shares(name, np.isin(np.arange(len(people)), rows))


def fates(study: Study, number: int, cells: Disclosure) -> list[Line]:
    """What had become of one target's entries at its horizon."""
    assert study.survival
    target, labels = study.labels.targets[number], study.labels.values[:, number]
    times = study.survival.times[target.outcome]
    died, early = (
        (labels == CONTROL) & (times.status == status) & (times.days <= target.days) for status in (COMPETING, EVENT)
    )
    masks = {
        "Had the outcome": labels == CASE,
        **({"Had it before the time at risk": early} if study.survival.start_day > 1 else {}),
        "Free of it": (labels == CONTROL) & ~died & ~early,
        "Died without it": died,
        "Censored": study.scored(number) & (labels == NEITHER),
    }
    return [
        Line(
            name,
            [cells.count(len(np.unique(study.person[rows][mask[rows]]))) for rows in map(study.split, GROUPS.values())],
        )
        for name, mask in masks.items()
    ]


def _common_diseases(people: pd.DataFrame, data: StudyData) -> list[tuple[str, list[int]]]:
    """The commonest families of phecodes at entry, each with the rows that have it."""
    rows = data.db.keep(numbered(people))
    return data.sql(
        """SELECT name, list(DISTINCT row) AS holders
        FROM {events} JOIN {rows} USING (person_id, index_date)
        JOIN (
          SELECT DISTINCT vocabulary_id, code, family AS phecode FROM {phecode_map} JOIN {phecode} USING (phecode)
        ) USING (vocabulary_id, code)
        JOIN {phecode} USING (phecode) GROUP BY name, phecode ORDER BY len(holders) DESC, phecode LIMIT {count}""",
        events=data.known_events(rows),
        rows=rows,
        count=_COMMON_FAMILIES,
    ).fetchall()
