"""AUROC and average precision in every bootstrap sample, from one ordering of the scores."""

from functools import cached_property

import numpy as np

from phevec.analytics.evaluation.metrics.bootstrap import totals
from phevec.analytics.evaluation.sums import running_sums


class Ranking:
    """How many cases and controls each sample has at, and between, the cases' scores.

    `person` gives each row's line of `weights`, so that all of a person's rows are drawn together. `weight` is how
    many rows each stands for, under censoring.
    """

    def __init__(
        self,
        scores: np.ndarray,
        is_case: np.ndarray,
        person: np.ndarray,
        weights: np.ndarray,
        weight: np.ndarray | None = None,
    ) -> None:
        levels = np.unique(scores[is_case])
        count = len(levels)
        level = np.searchsorted(levels, scores)
        tied = levels[np.minimum(level, count - 1)] == scores
        # Three blocks of slots: cases at a level, controls just below it or above all, and any controls tied with it.
        slot = level + np.where(is_case, 0, np.where(tied, 2 * count + 1, count))
        has_ties = slot.max() > 2 * count
        weight = np.ones(len(slot)) if weight is None else weight
        sums = totals(slot, (2 + has_ties) * count + 1, weight, person, weights)
        self._cases, between, tied_controls = np.split(sums, [count, 2 * count + 1])
        if has_ties:
            between[1:] += tied_controls
        below = running_sums(between)
        self._below, self.controls = below[:-1], below[-1].astype(np.float64)
        self._beaten = self._below + tied_controls / 2 if has_ties else self._below

    @cached_property
    def cases(self) -> np.ndarray:
        return self._cases.sum(axis=0, dtype=np.float64)

    def auroc(self) -> np.ndarray:
        """The chance that a case outranks a control, with a tie counting half."""
        wins = np.einsum("ij,ij->j", self._cases, self._beaten, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            return wins / (self.cases * self.controls)

    def average_precision(self) -> np.ndarray:
        found = running_sums(self._cases[::-1].copy())[::-1]
        precision = found / np.maximum(found + self.controls - self._below, 1e-3)
        with np.errstate(invalid="ignore"):
            return np.einsum("ij,ij->j", self._cases, precision) / self.cases

    def prevalence(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.cases / (self.cases + self.controls)
