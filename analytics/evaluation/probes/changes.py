"""Rows that some targets read otherwise than the rest do, as where the codes of a phecode's family are hidden."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from phevec.analytics.evaluation.probes.design import Columns, Vectors


class Change(NamedTuple):
    targets: np.ndarray
    rows: np.ndarray
    """In order."""
    columns: Columns
    """What those targets read in those rows."""

    def among_rows(self, rows: np.ndarray) -> "Change":
        """Numbered by position in `rows`, which are in order."""
        _, own, positions = np.intersect1d(self.rows, rows, assume_unique=True, return_indices=True)
        return Change(self.targets, positions, self.columns.take(own))

    def applied_to(self, whole: Columns) -> Columns:
        covariates, features = (
            None if values is None else with_rows(values, self.rows, changed)
            for values, changed in zip(whole, self.columns, strict=True)
        )
        assert isinstance(covariates, np.ndarray)
        return Columns(covariates, features)


def among_targets(changes: Sequence[Change], targets: np.ndarray) -> list[Change]:
    """Those that bear on `targets`, numbered by position in them."""
    found = (change._replace(targets=np.flatnonzero(np.isin(targets, change.targets))) for change in changes)
    return [change for change in found if len(change.targets) and len(change.rows)]


def changed_logits(whole: Columns, changes: Sequence[Change], weights: np.ndarray) -> np.ndarray:
    logits = whole.logits(weights)
    for targets, rows, columns in changes:
        logits[np.ix_(rows, targets)] = columns.logits(weights[:, targets])
    return logits


def with_rows(whole: Vectors, rows: np.ndarray, changed: Vectors) -> Vectors:
    if isinstance(whole, np.ndarray):
        copy = whole.copy()
        copy[rows] = changed
        return copy
    order = np.arange(whole.shape[0])
    order[rows] = whole.shape[0] + np.arange(len(rows))
    return sparse.vstack([whole, changed], format="csr")[order]
