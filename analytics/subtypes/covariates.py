"""The covariates that comparisons of subtypes adjust for, as columns of a design."""

import numpy as np
import pandas as pd

ADJUSTED_FOR = ("onset_age", "sex", "race", "ethnicity", "site")

_SMALLEST_LEVEL = 10
_MOST_LEVELS = 12


def levels(values: pd.Series, counted: np.ndarray | None = None) -> np.ndarray:
    """Number the commonest values from 0. The rare ones share a level, or join level 0 if together they are few.

    With `counted`, only those rows count towards a level's size.
    """
    sizes = (values if counted is None else values[counted]).value_counts().sort_index()
    sizes = sizes.sort_values(ascending=False, kind="stable")
    kept = sizes.index[sizes >= _SMALLEST_LEVEL][:_MOST_LEVELS]
    pooled = len(kept) if sizes.sum() - sizes[kept].sum() >= _SMALLEST_LEVEL else 0
    level = kept.get_indexer(values)
    return np.where(level < 0, pooled, level)


def columns_of(values: pd.Series, counted: np.ndarray | None = None) -> np.ndarray:
    """A number is centred and scaled; anything else gives one indicator for each level but the commonest."""
    if pd.api.types.is_numeric_dtype(values):
        number = values.to_numpy(float)[:, None]
        return (number - number.mean()) / number.std() if np.ptp(number) else number[:, :0]
    return indicators(levels(values, counted))


def indicators(level: np.ndarray) -> np.ndarray:
    """One column for each value but the lowest."""
    return (level[:, None] == np.unique(level)[1:]).astype(float)


def adjustment(people: pd.DataFrame, counted: np.ndarray | None = None) -> np.ndarray:
    """An intercept, then the covariates, without any column that the earlier ones determine."""
    columns = [columns_of(people[name], counted) for name in ADJUSTED_FOR]
    return full_rank(np.hstack([np.ones((len(people), 1)), *columns]))


def full_rank(columns: np.ndarray) -> np.ndarray:
    """Without any column that the earlier ones determine."""
    design = columns[:, :1]
    for column in columns.T[1:]:
        if adds_rank(design, column[:, None]):
            design = np.column_stack([design, column])
    return design


def adds_rank(design: np.ndarray, columns: np.ndarray) -> bool:
    """Whether the effects of `columns` can be told from each other and from those of `design`."""
    return bool(np.linalg.matrix_rank(np.hstack([design, columns])) == design.shape[1] + columns.shape[1])
