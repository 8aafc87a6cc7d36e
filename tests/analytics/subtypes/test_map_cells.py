import numpy as np
import pytest
from matplotlib.path import Path

from phevec.analytics.subtypes.explorer.map_cells import MapCells


def covered(cells, points):
    return np.any([Path(outline).contains_points(points) for outline in cells.outlines], axis=0)


@pytest.mark.parametrize("count", [60, 400, 5000])
def test_every_case_is_in_a_cell_of_enough_cases(count):
    cells = MapCells.cut(
        np.random.default_rng(count).standard_t(3, (count, 2)) + 9 * (np.arange(count) % 2)[:, None], 21, 0
    )
    sizes = np.bincount(cells.cell)
    assert (sizes.sum(), len(sizes)) == (count, len(cells.outlines))
    assert sizes.min() >= 21


def test_a_continuum_has_no_gap_and_two_clumps_have_one():
    random = np.random.default_rng(0)
    flat = MapCells.cut(random.random((3000, 2)), 21, 0)
    assert covered(flat, random.uniform(0, 950, (2000, 2))).mean() > 0.99
    apart = MapCells.cut(random.normal(size=(1000, 2)) + np.outer(np.arange(1000) % 2, [14, 0]), 21, 0)
    assert not covered(apart, [apart.points.mean(axis=0)]).any()


def test_cases_over_area_follow_the_true_density():
    points = np.random.default_rng(0).normal(size=(6000, 2))
    cells = MapCells.cut(points, 21, 0)
    sizes = np.bincount(cells.cell)
    true = np.bincount(cells.cell, np.exp(-(points**2).sum(axis=1) / 2)) / sizes
    assert np.corrcoef(sizes / cells.areas, true)[0, 1] > 0.9


def test_too_few_cases_or_places_give_no_map():
    assert MapCells.cut(np.random.default_rng(0).normal(size=(50, 2)), 21, 0) is None
    assert MapCells.cut(np.vstack([np.zeros((300, 2)), np.ones((3, 2))]), 21, 0) is None
