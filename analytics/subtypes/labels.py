"""What most members of a group have, and the rest mostly lack."""

import re

import numpy as np
import pandas as pd

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.cases import Holdings

UNMARKED = "No condition that most have and the rest lack"

_MOST, _FEW, _RATIO = 1 / 2, 1 / 3, 2
"""A marker is in over half of the group, and in at most a third of the rest and half their share."""
_LEAST_EXCESS = 0.05
_PARTS = 2
_NEARLY_AS_TYPICAL = 0.9
_VAGUE_ENDING = re.compile(r"(, unspecified|,? NOS| without mention of)\b.*|( or| and)? unspecified$")


def labels(held: Holdings, group: np.ndarray, count: int, catalogue: pd.DataFrame, min_cell_size: int) -> list[str]:
    if count < 2:
        return ["All cases"] * count
    found = []
    for number in range(1, count + 1):
        shares = _shares(held, group == number, group != number, catalogue, min_cell_size)
        marks = (shares["share"] > _MOST) & (shares["rest"] <= np.minimum(_FEW, shares["share"] / _RATIO))
        found.append(" + ".join(_names(shares[marks])[:_PARTS]) or UNMARKED)
    return found


def commoner(held: Holdings, own: np.ndarray, other: np.ndarray, catalogue: pd.DataFrame, min_cell_size: int) -> str:
    """The three conditions whose share among the cases `own` most exceeds that among `other`. Empty if none does."""
    shares = _shares(held, own, other, catalogue, min_cell_size)
    pooled = (shares["share"] + shares["rest"]) / 2
    error = np.sqrt(pooled * (1 - pooled) * (1 / max(own.sum(), 1) + 1 / max(other.sum(), 1)))
    return " + ".join(_names(shares[shares["excess"] >= np.maximum(_LEAST_EXCESS, 3 * error)])[:3])


def best_of_each_family(rows: pd.DataFrame, phecode: str, within: list[str]) -> pd.DataFrame:
    """By `excess`, the largest first. Within a family the most specific phecode wins a near tie."""
    rows = rows[rows["excess"] >= _NEARLY_AS_TYPICAL * rows.groupby([*within, "family"])["excess"].transform("max")]
    rows = rows.assign(detail=rows[phecode].str.len()).sort_values(["detail", "excess"], ascending=False, kind="stable")
    order = [True] * len(within) + [False]
    return rows.drop_duplicates([*within, "family"]).sort_values([*within, "excess"], ascending=order, kind="stable")


def _shares(held: Holdings, own: np.ndarray, other: np.ndarray, catalogue: pd.DataFrame, minimum: int) -> pd.DataFrame:
    """Of the phecodes that enough of `own` have to be named."""
    holders = own.astype(float) @ held.matrix
    share, rest = holders / max(own.sum(), 1), other.astype(float) @ held.matrix / max(other.sum(), 1)
    rows = pd.DataFrame({"phecode": held.names, "share": share, "rest": rest, "excess": share - rest})
    return rows[Disclosure(minimum).describes(holders)].join(catalogue[["name", "family"]], on="phecode")


def _names(shares: pd.DataFrame) -> list[str]:
    return [_VAGUE_ENDING.sub("", name) for name in best_of_each_family(shares, "phecode", [])["name"]]
