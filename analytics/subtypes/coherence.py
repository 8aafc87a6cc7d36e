"""Whether two clusters differ by a pattern of codes, and not by one code, or by none.

Vectors have valleys that say nothing about a disease: between the sexes, and between those with and without any one
code. They are still there when the codes are shuffled among people.
"""

import numpy as np
from scipy import sparse

_STANDARD_ERRORS = 3


def coherence(codes: sparse.csr_array, one: np.ndarray, other: np.ndarray) -> float:
    """Of a score of the codes that tell the two sets of cases apart, the share of its variance due to their covariance.

    It is Cronbach's alpha without the correction for few items: 0 for one code or independent ones, a half for two
    that always go together, and near 1 for many.
    """
    if not (one.any() and other.any()):
        return 0.0
    both = one | other
    first, second, pooled = (cases / cases.sum() @ codes for cases in (one, other, both))
    variance = np.maximum(pooled * (1 - pooled), 0)
    differs = (first - second) ** 2 > _STANDARD_ERRORS**2 * variance * (1 / one.sum() + 1 / other.sum())
    weights = np.where(differs, first - second, 0)
    spread = (codes @ weights)[both].var()
    return max(0.0, float(1 - weights**2 @ variance / spread)) if spread > 1e-12 else 0.0
