"""Whether two clusters differ by a pattern of codes, and not by one code, or by none.

Vectors have valleys that say nothing about a disease: between the sexes, children and adults, and those with and
without any one code. They are still there when the codes are shuffled among people.
"""

import numpy as np
from scipy import sparse

_STANDARD_ERRORS = 3
_LENGTH_BANDS = 20


def coherence(codes: sparse.csr_array, one: np.ndarray, other: np.ndarray) -> float:
    """Of a score of the codes that tell the two sets of cases apart, the share of its variance due to their covariance.

    It is Cronbach's alpha without the correction for few items: 0 for one code or independent ones, a half for two
    that always go together, and near 1 for many.
    """
    if not (one.any() and other.any()):
        return 0.0
    codes, one = codes[one | other], one[one | other]
    # A longer record has more of every code, so cases are compared with others that have about as many.
    lengths = codes.sum(axis=1)
    band = np.searchsorted(np.quantile(lengths, np.linspace(0, 1, _LENGTH_BANDS + 1)), lengths)
    contrast = one - np.bincount(band, one)[band] / np.bincount(band)[band]
    shares, sums = codes.mean(axis=0), contrast @ codes
    variance = np.maximum(shares * (1 - shares), 0)
    weights = np.where(sums**2 > _STANDARD_ERRORS**2 * variance * (contrast @ contrast), sums, 0)
    spread = (codes @ weights).var()
    return max(0.0, float(1 - weights**2 @ variance / spread)) if spread > 1e-12 else 0.0
