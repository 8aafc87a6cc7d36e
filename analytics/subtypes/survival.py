"""Survival by subtype, from the landmark."""

import warnings
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.exceptions import ConvergenceError, ConvergenceWarning
from lifelines.statistics import multivariate_logrank_test, proportional_hazard_test
from scipy import stats

from phevec.analytics.subtypes.covariates import adds_rank, adjustment, indicators
from phevec.analytics.subtypes.enrichment import Z_95

MIN_DEATHS = 10
TOO_FEW_DEATHS = "Too few deaths are recorded during follow-up, or none."
_NO_CONVERGENCE = "The Cox model did not converge: there are too few deaths for its covariates."


@dataclass(frozen=True)
class Survival:
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    tests: pd.DataFrame = field(default_factory=pd.DataFrame)
    note: str | None = None
    """Why all or part of it is missing."""


def survival(people: pd.DataFrame, subtype: np.ndarray, years: int) -> Survival:
    """Those who died or left before the landmark are not at risk, and everything is censored at `years`."""
    at_risk = (people["follow_up"] > 0).to_numpy()
    if not at_risk.any():
        return Survival(note="No case is alive and observed after the landmark.")
    followed = people[at_risk].assign(subtype=subtype[at_risk])
    followed = followed.assign(
        died=followed["died"] & (followed["follow_up"] <= years), follow_up=followed["follow_up"].clip(upper=years)
    )
    if followed["died"].sum() < MIN_DEATHS:
        return Survival(note=TOO_FEW_DEATHS)
    curves = pd.concat([_kaplan_meier(group).assign(subtype=number) for number, group in followed.groupby("subtype")])
    if followed["subtype"].nunique() < 2:
        return Survival(curves)
    cox, note = _cox(followed)
    return Survival(curves, pd.DataFrame([log_rank(followed), *_pairwise(followed), *cox]), note)


def log_rank(followed: pd.DataFrame) -> dict[str, object]:
    result = multivariate_logrank_test(followed["follow_up"], followed["subtype"], followed["died"])
    return _chi_square("log-rank", result.test_statistic, result.degrees_of_freedom)


def _kaplan_meier(group: pd.DataFrame) -> pd.DataFrame:
    fitted = KaplanMeierFitter().fit(group["follow_up"], group["died"])
    table = fitted.event_table
    columns = {
        "years": table.index.to_numpy(),
        "n_at_risk": table["at_risk"].to_numpy(),
        "n_deaths": table["observed"].to_numpy(),
        "n_censored": table["censored"].to_numpy(),
        "survival": fitted.survival_function_.iloc[:, 0].to_numpy(),
        "lower": fitted.confidence_interval_.iloc[:, 0].to_numpy(),
        "upper": fitted.confidence_interval_.iloc[:, 1].to_numpy(),
    }
    return pd.DataFrame(columns)


def _pairwise(followed: pd.DataFrame) -> list[dict[str, object]]:
    rows = []
    for one, other in combinations(np.unique(followed["subtype"]), 2):
        pair = followed[followed["subtype"].isin((one, other))]
        if pair["died"].any():
            rows.append(log_rank(pair) | {"test": "log-rank-pair", "subtype": other, "versus": one})
    return [row | {"p_bonferroni": min(1.0, len(rows) * row["p_value"])} for row in rows]  # type: ignore[operator]


def _cox(followed: pd.DataFrame) -> tuple[list[dict[str, object]], str | None]:
    """Hazard ratios against the first subtype with a death.

    A subtype without deaths has a hazard ratio of zero, and at that limit its people drop out of the likelihood.
    """
    with_deaths = np.unique(followed["subtype"][followed["died"]])
    note = "A subtype with no death has no hazard ratio." if len(with_deaths) < followed["subtype"].nunique() else None
    if len(with_deaths) < 2:
        return [], note
    followed = followed[followed["subtype"].isin(with_deaths)]
    # A covariate's level is estimated from its deaths, so they decide which levels are pooled.
    covariates = adjustment(followed, followed["died"].to_numpy())
    members = indicators(followed["subtype"].to_numpy())
    if not adds_rank(covariates, members):
        return [], "There is no Cox model, because the covariates alone determine a subtype."
    frame = pd.DataFrame(np.hstack([members, covariates[:, 1:]])).add_prefix("x")
    frame = frame.assign(follow_up=followed["follow_up"].to_numpy(), died=followed["died"].to_numpy())
    try:
        with warnings.catch_warnings(record=True, action="always") as raised:
            model = CoxPHFitter().fit(frame, "follow_up", "died")
            proportional = proportional_hazard_test(model, frame, time_transform="km").p_value
    except ConvergenceError:
        return [], _NO_CONVERGENCE
    if any(warning.category is ConvergenceWarning and "Newton-Raphson" in str(warning.message) for warning in raised):
        return [], _NO_CONVERGENCE
    count = members.shape[1]
    estimate, covariance = model.params_.to_numpy()[:count], model.variance_matrix_.to_numpy()[:count, :count]
    error = np.sqrt(np.diag(covariance))
    rows = [_chi_square("cox", estimate @ np.linalg.solve(covariance, estimate), count)]
    rows += [
        _chi_square("cox-pair", (estimate[column] / error[column]) ** 2, 1)
        | {
            "subtype": number,
            "versus": with_deaths[0],
            "hazard_ratio": np.exp(estimate[column]),
            "lower": np.exp(estimate[column] - Z_95 * error[column]),
            "upper": np.exp(estimate[column] + Z_95 * error[column]),
            "p_proportional": proportional[column],
        }
        for column, number in enumerate(with_deaths[1:])
    ]
    return rows, note


def _chi_square(test: str, statistic: float, freedom: int) -> dict[str, object]:
    p_value = stats.chi2.sf(statistic, freedom)
    return {"test": test, "statistic": statistic, "degrees_of_freedom": freedom, "p_value": p_value}
