"""Sums of rows, which are much of the work of probes and of the bootstrap.

PyTorch does them in a third of the time of SciPy and NumPy. It is imported late, since pooling needs none.
"""

import numpy as np
from scipy import sparse


def sparse_product(rows: sparse.csr_array, dense: np.ndarray) -> np.ndarray:
    """Both have one type of number."""
    import torch

    columns, starts, values, matrix = map(torch.from_numpy, (rows.indices, rows.indptr[:-1], rows.data, dense))
    return torch.nn.functional.embedding_bag(columns, matrix, starts, mode="sum", per_sample_weights=values).numpy()


def running_sums(rows: np.ndarray) -> np.ndarray:
    """Of each row and those above it."""
    import torch

    return torch.from_numpy(rows).cumsum(0).numpy()
