"""Which comorbidities set each subtype apart, and the label that they give it."""

import re

import numpy as np
import pandas as pd
from scipy import sparse, stats

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.covariates import adds_rank, adjustment
from phevec.analytics.subtypes.logistic import last_column_effects

ALPHA = 0.05
Z_95 = float(stats.norm.isf(ALPHA / 2))

_LABEL_PARTS = 2
_VAGUE_ENDING = re.compile(r"(, unspecified|,? NOS| without mention of)\b.*| unspecified$")
_NEARLY_AS_TYPICAL = 0.9


def enrichment(people: pd.DataFrame, held: pd.DataFrame, subtype: np.ndarray, min_holders: int = 11) -> pd.DataFrame:
    """One adjusted regression for each subtype and phecode. `held` has the columns case and phecode.

    A subtype that the covariates determine, such as one that is a whole site, has no rows.
    """
    row, names = pd.factorize(held["phecode"], sort=True)
    outcomes = sparse.csr_array((np.ones(len(held)), (row, held["case"])), shape=(len(names), len(people)))
    holders = outcomes.sum(axis=1)
    tested = np.flatnonzero(np.minimum(holders, len(people) - holders) >= min_holders)
    outcomes, covariates = outcomes[tested], adjustment(people)
    parts = []
    for number in np.unique(subtype):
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

    `tests` also has the column family. Within a family the most specific phecode wins a near tie.
    """
    excess = tests["n_with"] / tests["n_cases"] - tests["n_rest_with"] / tests["n_rest"]
    found = tests.assign(excess=excess, detail=tests["comorbidity"].str.len())
    may_name = Disclosure(min_cell_size).describes(found["n_with"])
    found = found[(found["q_value"] < ALPHA) & (found["log_odds_ratio"] > 0) & (excess > 0) & may_name]
    found = found[
        found["excess"] >= _NEARLY_AS_TYPICAL * found.groupby(["subtype", "family"])["excess"].transform("max")
    ]
    found = found.sort_values(["detail", "excess"], ascending=False, kind="stable").drop_duplicates(
        ["subtype", "family"]
    )
    return found.sort_values(["subtype", "excess"], ascending=[True, False], kind="stable")


def labels(tests: pd.DataFrame, count: int, min_cell_size: int) -> list[str]:
    """`tests` also has the columns family and comorbidity_name."""
    if count == 1:
        return ["All cases"]
    names = {} if tests.empty else typical(tests, min_cell_size).groupby("subtype")["comorbidity_name"].agg(list)
    return [
        " + ".join(_VAGUE_ENDING.sub("", name) for name in names.get(number, [])[:_LABEL_PARTS])
        or "No enriched comorbidity"
        for number in range(1, count + 1)
    ]
