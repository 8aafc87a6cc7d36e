"""Which comorbidities set each subtype apart."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, stats

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.covariates import adds_rank, adjustment
from phevec.analytics.subtypes.labels import best_of_each_family
from phevec.analytics.subtypes.logistic import last_column_effects

ALPHA = 0.05
Z_95 = float(stats.norm.isf(ALPHA / 2))


def enrichment(
    people: pd.DataFrame, held: pd.DataFrame, subtype: np.ndarray, min_holders: int = 11, only: Sequence[int] = ()
) -> pd.DataFrame:
    """One adjusted regression for each subtype, or `only` these, and phecode. `held` has case and phecode.

    A subtype that the covariates determine, such as one that is a whole site, has no rows.
    """
    row, names = pd.factorize(held["phecode"], sort=True)
    outcomes = sparse.csr_array((np.ones(len(held)), (row, held["case"])), shape=(len(names), len(people)))
    holders = outcomes.sum(axis=1)
    tested = np.flatnonzero(np.minimum(holders, len(people) - holders) >= min_holders)
    outcomes, covariates = outcomes[tested], adjustment(people)
    parts = []
    for number in only or np.unique(subtype):
        member = (subtype == number).astype(float)
        if not adds_rank(covariates, member[:, None]):
            continue
        effects = last_column_effects(np.column_stack([covariates, member]), outcomes)
        inside = outcomes @ member
        part = {
            "subtype": number,
            "comorbidity": names[tested],
            "n_with": inside.astype(int),
            "n_cases": int(member.sum()),
            "n_rest_with": (holders[tested] - inside).astype(int),
            "n_rest": int(len(people) - member.sum()),
        }
        parts.append(pd.DataFrame(part | vars(effects)))
    return _corrected(pd.concat(parts, ignore_index=True)) if parts and len(tested) else pd.DataFrame()


def _corrected(tests: pd.DataFrame) -> pd.DataFrame:
    """A fit that did not converge still counts towards the size of the family."""
    p_value = tests["p_value"]
    return tests.assign(
        q_value=np.where(p_value.isna(), np.nan, stats.false_discovery_control(p_value.fillna(1))),
        p_bonferroni=np.minimum(p_value * len(tests), 1),
    )


def holders_by_subtype(tests: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """From one comorbidity's rows: each subtype's holders and size, and last those of the subtypes with no row."""
    first = tests.iloc[0]
    having = np.append(tests["n_with"], first["n_with"] + first["n_rest_with"] - tests["n_with"].sum())
    return having, np.append(tests["n_cases"], first["n_cases"] + first["n_rest"] - tests["n_cases"].sum())


def typical(tests: pd.DataFrame, min_cell_size: int) -> pd.DataFrame:
    """Significant enrichments, one for each subtype and phecode family, by how much commoner they are in the subtype.

    `tests` also has the column family.
    """
    excess = tests["n_with"] / tests["n_cases"] - tests["n_rest_with"] / tests["n_rest"]
    may_name = Disclosure(min_cell_size).describes(tests["n_with"])
    is_enriched = (tests["q_value"] < ALPHA) & (tests["log_odds_ratio"] > 0) & (excess > 0)
    return best_of_each_family(tests.assign(excess=excess)[is_enriched & may_name], "comorbidity", ["subtype"])
