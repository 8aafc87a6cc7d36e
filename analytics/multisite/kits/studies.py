"""The studies in a kit. A cohort's id means nothing at another site, so the user names a local one for each."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Self

import pyarrow as pa
from pydantic import BaseModel, Field, StringConstraints

from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.probes.hazards import Hazards
from phevec.analytics.evaluation.settings import Question
from phevec.analytics.evaluation.studies.question import question_from, require_study_name
from phevec.analytics.evaluation.tasks.cohort_study import question_of
from phevec.analytics.evaluation.tasks.outcome import CohortEntry
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import SettingsError

_LONGEST_TEXT = 200
_MOST_INTERVALS = 100
_Text = Annotated[str, StringConstraints(pattern=r"^[^\p{C}]*$", max_length=_LONGEST_TEXT)]

Pairs = Mapping[int, int] | Mapping[str, str] | Iterable[tuple[str, str]]


class CohortDescription(BaseModel, frozen=True):
    """What another site needs to make a cohort like it. A query never travels, since it may hold a person's id."""

    name: _Text
    origin: _Text
    phecode: _Text | None = None
    min_dates: int | None = Field(None, ge=0)

    @property
    def making(self) -> str:
        if self.phecode:
            days = f", with min_dates {self.min_dates}" if self.min_dates else ""
            return f"the cases of phecode {self.phecode}{days}"
        return {"query": "made by a query", "import": "imported"}.get(self.origin, f"made by the {self.origin}")

    @property
    def advice(self) -> str:
        if not self.phecode:
            return "Ask the kit's site for its definition."
        days = f" --param min_dates={self.min_dates}" if self.min_dates else ""
        phecode = shlex.quote(self.phecode)
        return f"Make it with `phevec cohort ID --template phecode_cases --param phecode={phecode}{days}`."

    def __str__(self) -> str:
        return f'"{self.name}" ({self.making})'


def describe_cohorts(data: StudyData, ids: Iterable[int]) -> dict[int, CohortDescription]:
    found = {}
    for number in sorted(set(ids)):
        query = """SELECT cohort_definition_name, origin, phecode, min_dates FROM {cohort_definition}
          WHERE cohort_definition_id = {number}"""
        for name, origin, phecode, min_dates in data.sql(query, number=number).fetchall():
            found[number] = CohortDescription(
                name=_one_line(name),
                origin=_one_line(origin),
                phecode=phecode and _one_line(phecode),
                min_dates=min_dates,
            )
    return found


def in_words(question: Question, cohorts: Mapping[int, CohortDescription]) -> str:
    """Who is in, and from when they are at risk."""
    washout = f", after {question.washout_days:,} days of observation" if question.washout_days else ""
    fate = "kept" if question.keep_earlier_outcomes else "left out of that outcome"
    earlier = f" People who already had a diagnosis or a cohort that is an outcome are {fate}."
    return (
        f"{'The first' if question.first_entry else 'Each'} entry to {cohorts[question.target]}{washout}. "
        f"Time at risk starts on day {question.start_day:,} after it."
    ) + earlier * any(":" in outcome for outcome in question.outcomes)


def require_sound_study(name: str, probes: Probes, cohorts: Mapping[int, CohortDescription]) -> None:
    """A stranger's study must be one that `phevec study` would have made."""
    require_study_name(name)
    question, hazards = question_of(probes.origin.settings), probes.fitted
    asked = {f"{outcome}@{days}" for outcome in question.outcomes for days in question.days}
    if not (
        question == question_from(name, question.model_dump(), None)
        and set(question.cohorts) <= cohorts.keys()
        and set(probes.targets) <= asked & probes.origin.auroc.keys()
        and isinstance(hazards, Hazards)
        and len(hazards.edges) == hazards.baseline.shape[-1] + 1 <= _MOST_INTERVALS
    ):
        raise ValueError("the study does not answer its own question")


@dataclass(frozen=True)
class LocalCohorts:
    """This site's cohorts that stand for a kit's. Equal ids are never taken to mean the same people."""

    theirs: Mapping[int, CohortDescription]
    ids: Mapping[int, int]
    """From the kit's to this site's."""

    @classmethod
    def own(cls, cohorts: Mapping[int, CohortDescription]) -> Self:
        """In the job that describes them."""
        return cls(cohorts, {number: number for number in cohorts})

    @classmethod
    def parse(cls, given: Pairs, theirs: Mapping[int, CohortDescription], questions: Iterable[Question]) -> Self:
        ids: dict[int, int] = {}
        for pair in given.items() if isinstance(given, Mapping) else given:
            if not all(re.fullmatch(r"[0-9]{1,9}", str(side).strip()) for side in pair):
                raise SettingsError("--cohort takes two ids, the kit's and then this site's, as in --cohort 1=7.")
            kit_id, local_id = map(int, pair)
            if kit_id not in theirs:
                listed = "; ".join(f"{number} is {cohort}" for number, cohort in theirs.items()) or "it has no study"
                raise SettingsError(f"The kit has no cohort {kit_id}: {listed}. The kit's id comes first in --cohort.")
            if ids.setdefault(kit_id, local_id) != local_id:
                raise SettingsError(f"Two cohorts are given for the kit's cohort {kit_id}. Give one.")
        for question in questions:
            mapped = [ids[number] for number in set(question.cohorts) if number in ids]
            if len(set(mapped)) < len(mapped):
                raise SettingsError(f"The cohorts of the study {question.name} differ. Give each its own --cohort.")
        return cls(theirs, ids)

    def require_members(self, data: StudyData) -> None:
        for number in self.ids.values():
            CohortEntry("", number).name(data)

    def covers(self, question: Question) -> bool:
        return set(question.cohorts) <= self.ids.keys()

    def options(self, question: Question) -> str:
        return " ".join(f"--cohort {number}={self.ids.get(number, 'ID')}" for number in dict.fromkeys(question.cohorts))

    def request(self, question: Question) -> str:
        """For a study that it does not cover: what to make, and what to type."""
        options = self.options(question)
        lines = [
            f"  {number}, {'its target' if number == question.target else 'an outcome'}: {cohort}. {cohort.advice}"
            for number in dict.fromkeys(question.cohorts)
            if number not in self.ids
            for cohort in [self.theirs[number]]
        ]
        heading = f"The study {question.name} is skipped. Add `{options}`, with the id of a local cohort for each ID:"
        return "\n".join([heading, *lines])

    def differences(self, data: StudyData, question: Question) -> Iterator[str]:
        local = describe_cohorts(data, (self.ids[number] for number in question.cohorts))
        for number in dict.fromkeys(question.cohorts):
            theirs, own = self.theirs[number], local.get(self.ids[number])
            if own and own.making != theirs.making:
                yield f"The local cohort that stands for {theirs} is defined otherwise: {own.making}."

    def as_the_kits(self, data: StudyData) -> StudyData:
        """The site's data with its cohorts under the kit's ids and names, which all sites' results then share."""
        named = [(number, own, self.theirs[number].name) for number, own in self.ids.items()]
        columns = ("cohort_definition_id", "local_id", "cohort_definition_name")
        definitions = data.db.keep(pa.Table.from_pylist([dict(zip(columns, row, strict=True)) for row in named]))
        cohort = data.sql(
            """SELECT kit.cohort_definition_id, subject_id, cohort_start_date, cohort_end_date
            FROM {cohort} own JOIN {definitions} kit ON own.cohort_definition_id = local_id""",
            definitions=definitions,
        )
        return data.with_tables(cohort=cohort, cohort_definition=definitions)

    def as_the_sites(self, probes: Probes) -> Probes:
        """A study under this site's ids. `test_after` was about the other site's years."""

        def local(name: str) -> str:
            return re.sub(r"(?<=^cohort:)[0-9]+", lambda found: str(self.ids[int(found[0])]), name)

        origin, question = probes.origin, question_of(probes.origin.settings)
        ids = {"target": self.ids[question.target], "outcomes": tuple(map(local, question.outcomes))}
        settings = origin.settings.model_copy(
            update={"question": question.model_copy(update=ids | {"test_after": None})}
        )
        auroc = {local(target): origin.auroc[target] for target in probes.targets}
        origin = origin.model_copy(update={"settings": settings, "auroc": auroc})
        return replace(probes, origin=origin, targets=tuple(auroc))


def _one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())[:_LONGEST_TEXT]
