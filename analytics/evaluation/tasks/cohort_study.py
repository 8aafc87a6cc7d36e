"""A researcher's own study: a target cohort, outcomes and horizons, from each entry's own index date."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache, partial, reduce

import numpy as np

from phevec.analytics.evaluation.settings import EvaluateSettings, Question, StudySettings
from phevec.analytics.evaluation.tasks import censoring
from phevec.analytics.evaluation.tasks.outcome import (
    CENSORED,
    EVENT,
    CohortEntry,
    Death,
    Diagnosis,
    Outcome,
    TimeToEvent,
    follow,
)
from phevec.analytics.evaluation.tasks.phecodes import wrong_sex_of
from phevec.analytics.evaluation.tasks.population import (
    NOT_OBSERVED,
    WITHOUT_HISTORY,
    Population,
    Removals,
    removed,
    select,
    still_observed,
    washout,
    with_follow_up,
)
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Labels, Study, Survival, Target, label
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task, ToScore
from phevec.errors import NotReady, Unsupported
from phevec.warehouse.database import Relation, constant
from phevec.warehouse.recording import month_end

HAD_IT = "had it by the index date"
TOO_LATE = "entered too late for the data to reach the horizon"
SURE_TO_LEAVE = "all but sure to leave observation before the horizon"
UNMEASURED = (TOO_LATE, SURE_TO_LEAVE)
"""These people still help to fit the hazards."""


def prepare_study(
    data: StudyData, index_date: date | None, settings: EvaluateSettings, earlier: Removals | None = None
) -> list[PreparedStudy]:
    """Each entry is an index date, and the study's own ends the month of the last. `earlier` removals go first."""
    question = question_of(settings)
    target_name = CohortEntry("", question.target).name(data)
    outcomes = {outcome: outcome.name(data) for outcome in map(Outcome.parse, question.outcomes)}
    removals = {**(earlier or {}), **_ineligible(question), **_across_time(question)}
    entries = with_follow_up(data, _entries(data, question))
    entries = entries.select("*, index_date - start_date AS days_observed, index_date - last_date AS days_since_event")
    start = f"people in {target_name}"
    population = select(data, entries, removals, settings, columns=censoring.COLUMNS, start=start)
    rows, death = population.rows, _follow(population, Death(), question)
    followed = [_FollowedOutcome.of(population, outcome, name, death, settings) for outcome, name in outcomes.items()]

    def labels_of(chances: Sequence[np.ndarray | None]) -> Labels:
        cases = (one.definitions(chance, settings) for one, chance in zip(followed, chances, strict=True))
        return _require_outcomes(label(rows, (case for own in cases for case in own), settings), settings)

    labels_of([None] * len(followed))  # Refuses a hopeless study before anything is fitted.
    hazards = _leaving_hazards(population, followed, death, settings)
    chances = [np.exp(-own.cumsum(axis=1)) for own in hazards]
    labels = labels_of(chances)
    found = {
        target: (measured, one.weights(own, measured, target.days))
        for one, own, chance in zip(followed, hazards, chances, strict=True)
        for target, measured in one.measured(chance)
        if target in labels.targets
    }
    measured, weights = (np.column_stack(part) for part in zip(*map(found.get, labels.targets), strict=True))
    times = {one.outcome.id: one.times._replace(days=one.times.days * one.at_risk) for one in followed}
    survival = Survival({"death": death} | times, measured, weights, question.start_day)
    study = Study(
        question.name, month_end(rows["index_date"].max()), rows, labels, population.attrition, survival=survival
    )
    return [PreparedStudy(study, population.histories)]


def question_of(settings: EvaluateSettings) -> Question:
    if not isinstance(settings, StudySettings):
        raise NotReady("The study's probes are gone, and its question with them. Run `phevec study` again.")
    return settings.question


def in_words(days: int) -> str:
    years = round(days / 365.25)
    count, unit = (years, "year") if years and abs(days - 365.25 * years) < 1 else (days, "day")
    return f"{count:,} {unit}{'s' * (count != 1)}"


def _entries(data: StudyData, question: Question) -> Relation:
    return data.sql(
        """SELECT person.*, cohort_start_date AS index_date, cohort_end_date,
          min(cohort_start_date) OVER (PARTITION BY person_id) AS first_entry_date
        FROM {cohort} JOIN {person} ON person_id = subject_id WHERE cohort_definition_id = {target}""",
        target=question.target,
    )


def _ineligible(question: Question) -> Removals:
    """Nothing after the index date decides who is in."""
    later = {"not the person's first entry": "index_date > first_entry_date"} if question.first_entry else {}
    return {**later, **NOT_OBSERVED, **washout(question.washout_days), **WITHOUT_HISTORY}


def _across_time(question: Question) -> Removals:
    if (day := question.test_after) is None:
        return {}
    return {
        f"training or validation people who entered after {day}": f"split <> 'test' AND index_date > {constant(day)}",
        f"test people who entered by {day}": f"split = 'test' AND index_date <= {constant(day)}",
    }


def _excludes_earlier(outcome: Outcome, question: Question) -> bool:
    return not (question.keep_earlier_outcomes or outcome.recurs)


def _follow(population: Population, outcome: Outcome, question: Question) -> TimeToEvent:
    """A first-ever outcome that comes before the time at risk ends follow-up, and makes no case."""
    rows, is_first_ever = population.rows, isinstance(outcome, Death) or _excludes_earlier(outcome, question)
    times = follow(population.data, rows, outcome, 1 if is_first_ever else question.start_day)
    if question.test_after is None:
        return times
    left = (np.datetime64(question.test_after) - rows["index_date"].to_numpy("datetime64[D]")).astype(np.int64)
    return times.until(np.where(rows["split"] == "test", times.recorded, left))


@dataclass(frozen=True)
class _FollowedOutcome:
    outcome: Outcome
    name: str
    question: Question
    times: TimeToEvent
    removals: dict[str, np.ndarray]
    is_recorded: bool

    @classmethod
    def of(
        cls, population: Population, outcome: Outcome, name: str, death: TimeToEvent, settings: EvaluateSettings
    ) -> "_FollowedOutcome":
        data, question, removals = population.data, question_of(settings), {}
        times = death if isinstance(outcome, Death) else _follow(population, outcome, question)
        if sex := _wrong_sex(data, outcome, settings):
            removals["of the other sex"] = (population.rows["sex"] == sex).to_numpy()
        if _excludes_earlier(outcome, question) and not isinstance(outcome, Death):
            removals[HAD_IT] = times.had_it
        return cls(outcome, name, question, times, removals, outcome.recording(data) is not None)

    @property
    def at_risk(self) -> np.ndarray:
        return ~reduce(np.logical_or, self.removals.values(), np.zeros(len(self.times.days), bool))

    def measured(self, chance: np.ndarray) -> Iterator[tuple[Target, np.ndarray]]:
        for target, unmeasured in self._horizons(chance):
            yield target, self.at_risk & ~reduce(np.logical_or, unmeasured.values())

    def definitions(self, chance: np.ndarray | None, settings: EvaluateSettings) -> Iterator[CaseDefinition]:
        days, status = self.times.days, self.times.status
        for target, unmeasured in self._horizons(chance):
            is_case = (status == EVENT) & (self.question.start_day <= days) & (days <= target.days)
            censored = (status == CENSORED) & (days < target.days)
            yield CaseDefinition(
                target, is_case, self.removals | unmeasured, self._unfollowed(target, settings), censored
            )

    def weights(self, hazards: np.ndarray, measured: np.ndarray, horizon: int) -> np.ndarray:
        found, up_to = np.zeros(len(measured)), [days for days in self.question.days if days <= horizon]
        found[measured] = censoring.censoring_weights(self.times.take(measured), hazards[measured], up_to)
        return found

    def _horizons(self, chance: np.ndarray | None) -> Iterator[tuple[Target, dict[str, np.ndarray]]]:
        """`chance` is that of being followed, rows by horizons."""
        start = f", from day {self.question.start_day:,}" if self.question.start_day > 1 else ""
        for number, days in enumerate(self.question.days):
            unmeasured = {TOO_LATE: self.times.recorded < days}
            if chance is not None:
                unmeasured[SURE_TO_LEAVE] = chance[:, number] < censoring.MIN_CHANCE
            name = f"{self.name} within {in_words(days)}{start}"
            yield Target(f"{self.outcome.id}@{days}", name, self.name), unmeasured

    def _unfollowed(self, target: Target, settings: EvaluateSettings) -> str | None:
        if not self.is_recorded:
            return f"no {self.outcome.records} in the data"
        if not self.at_risk.any():
            return "nobody at risk: all had it by the index date, or are of the other sex (see --keep-earlier-outcomes)"
        if np.count_nonzero(self.times.recorded >= target.days) < settings.min_test_cases:
            return f"no follow-up: the data on it ends less than {in_words(target.days)} after entry"
        if np.count_nonzero(self.at_risk & (self.times.days >= target.days)) < settings.min_test_cases:
            return f"no follow-up: fewer than {settings.min_test_cases} people are observed for that long after entry"
        return None


def _wrong_sex(data: StudyData, outcome: Outcome, settings: EvaluateSettings) -> str | None:
    return wrong_sex_of(data, outcome.phecodes[0], settings) if isinstance(outcome, Diagnosis) else None


def _leaving_hazards(
    population: Population, followed: Sequence[_FollowedOutcome], death: TimeToEvent, settings: EvaluateSettings
) -> list[np.ndarray]:
    """For each outcome. Those whose people leave on the same days share one model."""
    predictors, fitted, found = cache(partial(censoring.predictors, population)), {}, []
    for one in followed:
        alike = [other.times for other in followed if np.array_equal(other.times.leaves, one.times.leaves)]
        if (key := id(alike[0])) not in fitted:
            longest = one.times._replace(recorded=np.max([times.recorded for times in alike], axis=0))
            labels = censoring.leaving_labels(longest, death.status == EVENT, one.question.days)
            columns = predictors() if censoring.needs_predictors(labels).any() else None
            fitted[key] = censoring.leaving_hazards(population.rows, columns, labels, settings.seed)
        found.append(fitted[key])
    return found


def _require_outcomes(labels: Labels, settings: EvaluateSettings) -> Labels:
    if labels.targets:
        return labels
    needs = f"{settings.min_test_cases} test cases (setting evaluate.min_test_cases)"
    if not settings.everyone_is_tested:
        needs += f" and {settings.min_train_cases} training cases (evaluate.min_train_cases)"
    lines = [
        "The cohort cannot answer this study, and nothing was trained:",
        *(f"  {target.name}: {reason}." for target, reason in labels.skipped.items()),
        f"An outcome needs follow-up to its horizon, with {needs}. Try another horizon, outcome or target.",
    ]
    raise Unsupported("\n".join(lines))


def _members(data: StudyData, targets: Sequence[str], today: date, settings: EvaluateSettings) -> ToScore:
    """Those in the cohort today or still in their time at risk, each at their latest entry, which the study tested."""
    question = question_of(settings)
    entries = data.sql(
        """FROM {entries} WHERE index_date <= {today} AND (cohort_end_date >= {today} OR index_date > {since})""",
        entries=_entries(data, question),
        today=today,
        since=today - timedelta(question.days[-1]),
    )
    entries = data.db.keep(with_follow_up(data, entries))
    eligible = data.sql(
        f"""FROM {{entries}} WHERE NOT coalesce({" OR ".join(_ineligible(question).values())}, false)
        QUALIFY index_date = max(index_date) OVER (PARTITION BY person_id)""",
        entries=entries,
    )
    people = still_observed(data, eligible, today)

    def barred(target: str) -> Relation:
        outcome = Outcome.parse(Target(target, "", "").outcome)
        return data.sql(
            """SELECT person_id, {target} AS target, IF(sex = {sex}, 'of the other sex', {had_it}) AS reason
            FROM {people} WHERE sex = {sex} OR EXISTS (
              FROM {episodes} WHERE episodes.person_id = people.person_id AND episodes.start_date <= {today}
                AND ({ever} OR episodes.start_date - index_date >= {start_day})
            )""",
            target=target,
            had_it=HAD_IT,
            people=people,
            sex=_wrong_sex(data, outcome, settings),
            episodes=outcome.episodes(data),
            today=today,
            ever=_excludes_earlier(outcome, question),
            start_day=question.start_day,
        )

    others = removed(entries.join(people, "person_id", "anti"), _ineligible(question))
    return ToScore(people, data.db.keep(reduce(Relation.union, map(barred, targets), others)))


STUDY = Task(
    name="study",
    title="Study",
    heading="Outcomes after entry to a cohort",
    question="From what was known of each person on entering the cohort: what will happen, and how soon?",
    studies=prepare_study,
    to_score=_members,
    targets_are_phecodes=False,
)
