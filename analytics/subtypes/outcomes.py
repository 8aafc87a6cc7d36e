"""The risk of an outcome in each group, and whether the groups add anything to age, sex and the number of codes."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from lifelines.utils import concordance_index
from scipy import stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import roc_auc_score
from statsmodels.duration.survfunc import CumIncidenceRight

from phevec.analytics.evaluation.tasks.outcome import CENSORED, COMPETING, EVENT
from phevec.analytics.subtypes.cases import Cases, FollowUp
from phevec.analytics.subtypes.covariates import adds_rank, columns_of, full_rank, indicators
from phevec.analytics.subtypes.enrichment import ALPHA, Z_95

DEATH_IN_STAY = "death-in-stay"
IN_STAY_CAVEAT = " This is a description, not a forecast: the stay's own codes formed them."
MIN_EVENTS = 20

_BASELINE = "age, sex and the number of codes"
_MAY_FLATTER = " The model learned the outcomes of its training people, which can flatter this."
_AGAIN = {
    True: " It holds without them.",
    False: " Without them it is not shown.",
    None: " Without them there are too few cases to test it.",
}
_EVENTS_FOR_CURVES = 60
"""From here on, age and the number of codes get polynomials, so that a group is not credited with their curvature."""
_INTERVALS = 4
_FOLLOWED_TO_HORIZON = 0.1
_RIDGE = 1e-4
"""Keeps the coefficient of a group without events finite, and moves no likelihood that matters."""


@dataclass(frozen=True)
class AddedValue:
    statement: str
    """In words, with no figure in it."""
    adds: bool | None = None
    """None, like the figures, where it could not be tested."""
    statistic: float | None = None
    degrees_of_freedom: int | None = None
    p_value: float | None = None
    p_bonferroni: float | None = None
    """Corrected for the number of axes. It decides `adds`."""
    concordance_without: float | None = None
    concordance_with: float | None = None


@dataclass(frozen=True)
class OutcomeComparison:
    outcome: str
    """As `--outcome` takes it, or `death-in-stay`."""
    outcome_name: str
    is_forecast: bool
    """False for death in the same stay, whose codes formed the groups."""
    added_value: AddedValue
    years: float | None = None
    """The horizon, from the landmark."""
    risks: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For each group: subtype, n_before, n_at_risk, n_events, n_competing, risk, lower and upper."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The steps of the cumulative incidence: subtype, years, n_at_risk, n_events, risk, lower and upper."""

    @property
    def heading(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("outcome", "outcome_name", "is_forecast", "years")}


def compare_outcomes(
    cases: Cases, group: np.ndarray, most_years: int, called: str = "groups", n_tests: int = 1
) -> list[OutcomeComparison]:
    """Death in the same stay and after the landmark, where there is any, and each outcome that was asked for.

    `n_tests` is the number of divisions of these cases that are compared, for Bonferroni's correction.
    """
    people, judge = cases.people, _Judge(called, n_tests)
    followed = list(cases.outcomes)
    if people["died"].any() and all(one.outcome != "death" for one in followed):
        followed.insert(0, cases.deaths)
    in_stay = [_in_stay(people, group, judge)] if people["died_in_stay"].any() else []
    return in_stay + [_after_landmark(cases, group, one, most_years, judge) for one in followed]


@dataclass(frozen=True)
class _Judge:
    called: str
    n_tests: int

    def __call__(
        self, people: pd.DataFrame, group: np.ndarray, event: np.ndarray, years: np.ndarray | None
    ) -> AddedValue:
        """A likelihood ratio test: of cause-specific hazards, or without `years` of the odds."""
        members = indicators(group)
        if not members.shape[1]:
            return AddedValue("There is one group, and so nothing to compare.")
        if (n_events := event.sum() if years is not None else min(event.sum(), (~event).sum())) < MIN_EVENTS:
            return AddedValue(f"There are too few events to tell whether the {self.called} add to {_BASELINE}.")
        baseline = _baseline(people, curved=n_events >= _EVENTS_FOR_CURVES)
        if not adds_rank(baseline, members):
            return AddedValue(f"There is no test, because {_BASELINE} alone determine one of the {self.called}.")
        # scikit-learn warns when it changes its solver on separated data, and still reaches the maximum.
        with warnings.catch_warnings(action="ignore"):
            (without, before), (with_groups, after) = (
                _fit_odds(design, event) if years is None else _fit_hazards(design, event, years)
                for design in (baseline, np.hstack([baseline, members]))
            )
        statistic = max(0.0, 2 * (with_groups - without))
        p_value = float(stats.chi2.sf(statistic, members.shape[1]))
        adds = (corrected := min(1.0, p_value * self.n_tests)) < ALPHA
        if years is None:
            finding = "differ by more than" if adds else "are not shown to differ by more than"
            statement = f"The {self.called} {finding} {_BASELINE} explain."
        else:
            statement = f"The {self.called} {'add' if adds else 'are not shown to add anything'} to {_BASELINE}."
        return AddedValue(statement, adds, statistic, members.shape[1], p_value, corrected, before, after)


def _in_stay(people: pd.DataFrame, group: np.ndarray, judge: _Judge) -> OutcomeComparison:
    admitted = people["in_stay"].to_numpy()
    people, group = people[admitted], group[admitted]
    risks = people.groupby(group)["died_in_stay"].agg(n_at_risk="size", n_events="sum", risk="mean")
    intervals = [stats.binomtest(row.n_events, row.n_at_risk).proportion_ci() for row in risks.itertuples()]
    risks[["lower", "upper"]] = intervals
    found = judge(people, group, people["died_in_stay"].to_numpy(), None)
    return OutcomeComparison(
        DEATH_IN_STAY,
        "Death in the same stay",
        is_forecast=False,
        added_value=replace(found, statement=found.statement + IN_STAY_CAVEAT * (len(risks) > 1)),
        risks=risks.assign(n_before=0, n_competing=0).reset_index(names="subtype"),
    )


def _after_landmark(
    cases: Cases, group: np.ndarray, followed: FollowUp, most_years: int, judge: _Judge
) -> OutcomeComparison:
    at_risk = (followed.years > 0) & ~followed.had_before
    if not at_risk.any():
        reason = followed.note or "No case is at risk of it after the landmark."
        return OutcomeComparison(followed.outcome, followed.name, True, AddedValue(reason))
    n_before = np.bincount(group, followed.had_before).astype(int)
    horizon = _horizon(followed.years[at_risk], most_years)
    status = np.where(followed.years <= horizon, followed.status, CENSORED)[at_risk]
    years, group = np.minimum(followed.years[at_risk], horizon), group[at_risk]
    curves, risks = [], []
    for number in np.unique(group):
        own = group == number
        curves.append(cumulative_incidence(years[own], status[own]).assign(subtype=number))
        # Where the last member was censored before the horizon, the risk by then is unknown.
        last = years[own] == years[own].max()
        is_known = years[own].max() == horizon or (status[own][last] != CENSORED).all()
        risks.append(
            {"subtype": number, "n_before": n_before[number], "n_at_risk": own.sum()}
            | {"n_events": (status[own] == EVENT).sum(), "n_competing": (status[own] == COMPETING).sum()}
            | {name: curves[-1][name].iloc[-1] if is_known else np.nan for name in ("risk", "lower", "upper")}
        )
    people, event = cases.people[at_risk], status == EVENT
    added_value = judge(people, group, event, years)
    if added_value.adds and cases.trained_on is not None and not (unseen := ~cases.trained_on[at_risk]).all():
        again = judge(people[unseen], group[unseen], event[unseen], years[unseen])
        added_value = replace(added_value, statement=added_value.statement + _MAY_FLATTER + _AGAIN[again.adds])
    return OutcomeComparison(
        followed.outcome, followed.name, True, added_value, horizon, pd.DataFrame(risks), pd.concat(curves)
    )


def cumulative_incidence(years: np.ndarray, status: np.ndarray) -> pd.DataFrame:
    """Aalen and Johansen's estimate from time 0, with 95% intervals on the complementary log-log scale."""
    times, position = np.unique(np.append(years, 0.0), return_inverse=True)
    leaving, events = (np.bincount(position[:-1], weights, len(times)) for weights in (None, status == EVENT))
    n_at_risk = leaving[::-1].cumsum()[::-1]
    risk, error = np.zeros((2, len(times)))
    with np.errstate(divide="ignore", invalid="ignore"):
        if events.any():
            fitted = CumIncidenceRight(years, status)
            risk[1:], error[1:] = np.minimum(fitted.cinc[EVENT - 1], 1), fitted.cinc_se[EVENT - 1]
        factor = np.exp(Z_95 * error / ((1 - risk) * -np.log1p(-risk)))
        lower, upper = 1 - (1 - risk) ** (1 / factor), 1 - (1 - risk) ** factor
    # Before the first event, the exact bound for no event among those still at risk.
    none_yet = 1 - (ALPHA / 2) ** (1 / n_at_risk)
    steps = pd.DataFrame({"years": times, "n_at_risk": n_at_risk, "n_events": events.astype(int), "risk": risk})
    steps = steps.assign(lower=np.where(risk > 0, lower, 0), upper=np.where(risk > 0, upper, none_yet))
    # The last step has no standard error if it leaves nobody at risk.
    return steps.assign(lower=steps["lower"].ffill(), upper=steps["upper"].fillna(1))


def _horizon(years: np.ndarray, most: int) -> float:
    """The most whole years, or else months, for which a tenth of the cases are followed."""
    reached = min(most, float(np.quantile(years, 1 - _FOLLOWED_TO_HORIZON, method="higher")))
    # A calendar year is a little less than a year of 365.25 days.
    return min(reached, float(np.floor(reached + 0.01)) or np.floor(12 * reached) / 12 or reached)


def _baseline(people: pd.DataFrame, *, curved: bool) -> np.ndarray:
    age, codes = columns_of(people["onset_age"]), columns_of(np.log1p(people["n_codes"]))
    curves = [age**2, age**3, codes**2] if curved else []
    return full_rank(np.hstack([np.ones((len(people), 1)), age, codes, columns_of(people["sex"]), *curves]))


def _fit_odds(design: np.ndarray, event: np.ndarray) -> tuple[float, float]:
    """The log likelihood, and the concordance."""
    model = LogisticRegression(C=1 / _RIDGE, fit_intercept=False, solver="newton-cholesky", tol=1e-7)
    logits = model.fit(design, event).decision_function(design)
    return float(event @ logits - np.logaddexp(0, logits).sum()), float(roc_auc_score(event, logits))


def _fit_hazards(design: np.ndarray, event: np.ndarray, years: np.ndarray) -> tuple[float, float]:
    """Proportional hazards that are constant within a few intervals. It is many times as fast as Cox's model."""
    starts = np.unique([0, *np.quantile(years[event], np.arange(1, _INTERVALS) / _INTERVALS)])
    ends = np.append(starts[1:], np.inf)
    case, interval = np.nonzero(years[:, None] > starts)
    exposure = np.minimum(years[case], ends[interval]) - starts[interval]
    events = event[case] & (years[case] <= ends[interval])
    rows = np.hstack([design[case], indicators(interval)])
    model = PoissonRegressor(alpha=_RIDGE / exposure.sum(), fit_intercept=False, solver="newton-cholesky", tol=1e-7)
    log_rates = rows @ model.fit(rows, events / exposure, sample_weight=exposure).coef_
    concordance = concordance_index(years, -design @ model.coef_[: design.shape[1]], event)
    return float(events @ log_rates - exposure @ np.exp(log_rates)), float(concordance)
