"""What one pass over the training people counts. Its size depends on the vocabulary alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from phevec.histories import Histories
from phevec.matrix_bounds import LAST_AGE_WEEK
from phevec.modeling.method import Corpus
from phevec.modeling.methods.three_stage.years import PersonYears


class CodeMatrix:
    """Events by token and bin of age. At four bytes a cell, 35,000 tokens by single weeks take 660 MB."""

    def __init__(self, tokens: np.ndarray, vocabulary_size: int, weeks_per_bin: int) -> None:
        """Row `i` counts `tokens[i]`."""
        self.counts = np.zeros((len(tokens), LAST_AGE_WEEK // weeks_per_bin + 1), dtype=np.uint32)
        self._weeks_per_bin = weeks_per_bin
        self._row = np.full(vocabulary_size, -1)
        self._row[tokens] = np.arange(len(tokens))

    def add(self, histories: Histories) -> None:
        row = self._row[histories.token]
        cells = row * self.counts.shape[1] + histories.age_week // self._weeks_per_bin
        np.add.at(self.counts.reshape(-1), cells[row >= 0], np.uint32(1))


@dataclass
class Census:
    code_matrix: CodeMatrix
    years_with_token: np.ndarray
    years: int = 0
    years_with_next: int = 0
    years_with_several_codes: int = 0
    people_with_several_years: int = 0

    @classmethod
    def of(cls, corpus: Corpus, weeks_per_bin: int) -> Self:
        size = len(corpus.vocabulary)
        census = cls(CodeMatrix(np.arange(size), size, weeks_per_bin), np.zeros(size, dtype=np.int64))
        for histories in corpus.stream("train"):
            census.code_matrix.add(histories)
            years = PersonYears.of(histories)
            census.years_with_token += np.bincount(years.sets.token, minlength=size)
            census.years += len(years)
            census.years_with_next += int(years.has_next.sum())
            census.years_with_several_codes += int((years.sets.lengths > 1).sum())
            census.people_with_several_years += int((years.years_of_person > 1).sum())
        return census
