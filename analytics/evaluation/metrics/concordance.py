"""Harrell's concordance: of two people, how often the one who has the outcome first had the higher score."""

import numpy as np


def concordance(
    scores: np.ndarray, days: np.ndarray, is_case: np.ndarray, person: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Its draws. A row that ends without the outcome outlasts a case of the same day, and tied scores count half.

    In a bootstrap sample it is linear in each person's influence on it.
    """
    order = np.unique(2 * days + ~is_case, return_inverse=True)[1]
    rank = np.unique(scores, return_inverse=True)[1]
    as_case = _later_and_lower(order, rank, np.ones(len(days), bool)) * is_case
    as_partner = _later_and_lower(order.max() - order, rank.max() - rank, is_case)
    pairs, agreeing = as_case.sum(axis=1)
    if not pairs:
        return np.full(weights.shape[1], np.nan)
    own_pairs, own_agreeing = as_case + as_partner
    influence = np.bincount(person, (own_agreeing - agreeing / pairs * own_pairs) / pairs, len(weights))
    shifts = (influence.astype(np.float32) @ weights).astype(np.float64)
    return agreeing / pairs + shifts - shifts[0]


def _later_and_lower(order: np.ndarray, rank: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each row, the `counted` rows of a higher order, and how many of those have a lower rank.

    Two orders first differ at one bit, so each pair is met once in a pass over the bits.
    """
    found, span = np.zeros((2, len(order))), int(rank.max()) + 1
    for bit in range(int(order.max()).bit_length()):
        is_high, group = (order >> bit) % 2 == 1, (order >> (bit + 1)) * span
        higher, group, own = np.sort((group + rank)[is_high & counted]), group[~is_high], (group + rank)[~is_high]
        start, stop, below, above = (np.searchsorted(higher, place) for place in (group, group + span, own, own + 1))
        found[:, ~is_high] += [stop - start, (below + above) / 2 - start]
    return found
