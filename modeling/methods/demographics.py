"""`demographics`: what is known of a person without reading which codes they have."""

import numpy as np

from phevec.histories import TRAITS, Histories
from phevec.modeling.method import Encoder, MethodSettings, unfitted
from phevec.modeling.methods.counts import count_matrix
from phevec.modeling.vocabulary import Vocabulary

# Ages are in units of 50 years, so that age and its square have about the range of the other columns.
_DAYS_PER_AGE_UNIT = 50 * 365.25


class DemographicEncoder(Encoder):
    """Age, age squared, the log number of distinct tokens, then for each trait its rare and its known levels."""

    reads_age = True

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._widths = {trait: len(vocabulary.levels[trait]) + 1 for trait in TRAITS}

    @property
    def dimension(self) -> int:
        return 3 + sum(self._widths.values())

    def encode(self, histories: Histories) -> np.ndarray:
        age = histories.age_days[histories.offsets[1:] - 1] / _DAYS_PER_AGE_UNIT
        distinct = np.diff(count_matrix(histories).indptr)
        levels = [
            self._vocabulary.trait_ids(histories, trait)[:, None] == np.arange(width)
            for trait, width in self._widths.items()
        ]
        return np.column_stack([age, age**2, np.log(distinct), *levels]).astype(np.float32)


DEMOGRAPHICS = unfitted("demographics", MethodSettings, lambda vocabulary, _: DemographicEncoder(vocabulary))
