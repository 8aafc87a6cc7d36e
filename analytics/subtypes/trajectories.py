"""Where the cases go after onset: their later vectors, and the phecodes that they gain."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from phevec.analytics.subtypes.covariates import columns_of, indicators
from phevec.analytics.subtypes.projection import Projection
from phevec.modeling.method import Vectors

COMPONENTS = 3
TOP_PHECODES = 15
MIN_FOLLOWED = 30

_FACTORS = ("onset_age", "sex", "race", "site")


@dataclass(frozen=True)
class Trajectories:
    followed: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """Positions of the cases that have a vector after the landmark."""
    scores: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    anova: pd.DataFrame = field(default_factory=pd.DataFrame)
    note: str | None = None
    """Why it is missing."""


def trajectories(people: pd.DataFrame, later_vectors: Vectors, subtype: np.ndarray) -> Trajectories:
    followed = np.flatnonzero((later_vectors != 0).sum(axis=1))
    if len(followed) < MIN_FOLLOWED:
        return Trajectories(note="Too few cases have a code after the landmark, or none.")
    projection = Projection.fit(later_vectors[followed], COMPONENTS)
    if projection.dimensions < 2:
        return Trajectories(note="The vectors after the landmark vary in fewer than two directions.")
    scores = projection.scores(later_vectors[followed])
    terms = {"subtype": indicators(subtype[followed])}
    terms |= {name: columns_of(people[name].iloc[followed]) for name in _FACTORS}
    return Trajectories(followed, scores, _anova(scores, terms, projection.variance_share))


def _anova(scores: np.ndarray, terms: dict[str, np.ndarray], variance_share: np.ndarray) -> pd.DataFrame:
    """Type II, of each column of `scores`: each term after all the others, so that their order does not matter."""

    def residuals(without: str | None) -> tuple[np.ndarray, int]:
        """Their sums of squares, and their degrees of freedom, which allow for terms that overlap."""
        design = np.hstack([np.ones((len(scores), 1)), *(block for name, block in terms.items() if name != without)])
        coefficients, _, rank, _ = np.linalg.lstsq(design, scores)
        return ((scores - design @ coefficients) ** 2).sum(axis=0), len(scores) - int(rank)

    full, full_freedom = residuals(None)
    reduced, rows = {name: residuals(name) for name in terms}, []
    for column in np.flatnonzero(full > 0):
        for name, (squares, freedom) in reduced.items():
            if freedom > full_freedom > 0:
                statistic = max(squares[column] / full[column] - 1, 0) * full_freedom / (freedom - full_freedom)
                rows.append(
                    {
                        "term": name,
                        "degrees_of_freedom": freedom - full_freedom,
                        "statistic": statistic,
                        "p_value": fdtrc(freedom - full_freedom, full_freedom, statistic),
                        "partial_eta_squared": 1 - full[column] / squares[column],
                        "component": column + 1,
                        "variance_share": variance_share[column],
                    }
                )
    return pd.DataFrame(rows)


def commonest_phecodes(held: pd.DataFrame, subtype: np.ndarray, counted: np.ndarray) -> pd.DataFrame:
    """Each subtype's commonest phecodes among the `counted` cases, with their counts in every other subtype too.

    `held` has the columns case, phecode and family. A parent phecode is skipped if its child has as many holders.
    """
    held = held[counted[held["case"]]]
    if held.empty:
        return pd.DataFrame()
    counts = held.assign(subtype=subtype[held["case"]]).groupby(["subtype", "family", "phecode"]).size()
    counts = counts.rename("n_with").reset_index()
    ranked = counts.sort_values(["n_with", "phecode"], ascending=[False, True])
    siblings = ranked.groupby(["subtype", "family", "n_with"])["phecode"].shift(-1).fillna("")
    ranked = ranked[[not child.startswith(code) for code, child in zip(ranked["phecode"], siblings, strict=True)]]
    top = ranked.assign(rank=ranked.groupby("subtype").cumcount() + 1).query(f"rank <= {TOP_PHECODES}")
    numbers, sizes = np.unique(subtype[counted], return_counts=True)
    keys = ["subtype", "phecode"]
    return (
        pd.DataFrame({"subtype": numbers, "n_cases": sizes})
        .merge(top[["phecode"]].drop_duplicates(), how="cross")
        .merge(counts[[*keys, "n_with"]], how="left", on=keys)
        .merge(top[[*keys, "rank"]], how="left", on=keys)
        .fillna({"n_with": 0})
        .astype({"n_with": int})
        .rename(columns={"phecode": "comorbidity"})
    )
