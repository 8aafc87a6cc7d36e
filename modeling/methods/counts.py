"""`counts` and `indicators`: one sparse column per token. The other bag-of-codes methods start from this matrix."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from phevec.histories import Histories
from phevec.modeling.method import Encoder, MethodSettings, unfitted
from phevec.modeling.vocabulary import Vocabulary

if TYPE_CHECKING:
    from scipy import sparse

Weighting = Literal["log", "raw", "binary"]


class CountSettings(MethodSettings):
    """How dates with a code become a number."""

    weighting: Weighting = "log"
    """`log` for log(1 + dates), `raw` for the number of dates, `binary` for present or not."""


def count_matrix(histories: Histories, weighting: Weighting = "raw") -> "sparse.csr_array":
    """People by tokens, from the number of dates on which each has each."""
    from scipy import sparse

    ones = np.ones(len(histories.token), dtype=np.float32)
    # Summing duplicates sorts in place, and the histories' own arrays must keep their date order.
    counts = sparse.csr_array(
        (ones, histories.token, histories.offsets), shape=(len(histories), len(histories.names)), copy=True
    )
    counts.sum_duplicates()
    if weighting == "log":
        return counts.log1p()
    return counts.sign() if weighting == "binary" else counts


class CountEncoder(Encoder):
    is_sparse = True

    def __init__(self, vocabulary: Vocabulary, weighting: Weighting) -> None:
        self._tokens = len(vocabulary)
        self._weighting = weighting

    @property
    def dimension(self) -> int:
        return self._tokens

    def encode(self, histories: Histories) -> "sparse.csr_array":
        return count_matrix(histories, self._weighting)


COUNTS = unfitted("counts", CountSettings, lambda vocabulary, settings: CountEncoder(vocabulary, settings.weighting))
INDICATORS = unfitted("indicators", MethodSettings, lambda vocabulary, _: CountEncoder(vocabulary, "binary"))
