"""What every probe knows besides the representation. Alone, this is the `demographics` baseline."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from phevec.histories import TRAITS

_MIN_SHARE = 0.01


class Covariates(BaseModel, frozen=True):
    """Reads the columns `age`, `n_codes` and the traits. It holds nothing about fewer people than a cell."""

    use_age: bool = False
    use_codes: bool = False
    levels: dict[str, tuple[str, ...]] = {}
    """The values of each trait that get a column. The commonest, the rare and the unseen share the intercept."""

    @classmethod
    def fit(cls, training: pd.DataFrame, min_people: int) -> Self:
        people = training.drop_duplicates("person_id")
        least = max(min_people, _MIN_SHARE * len(people))
        levels = {}
        for trait in TRAITS:
            counts = people[trait].value_counts().sort_index().sort_values(ascending=False, kind="stable")
            levels[trait] = tuple(counts[counts >= least].index[1:])
        return cls(use_age=training["age"].nunique() > 1, use_codes=training["n_codes"].nunique() > 1, levels=levels)

    @property
    def constant(self) -> list[str]:
        """The covariates left out because next to everyone has one value."""
        varies = {"age": self.use_age, "number of codes": self.use_codes, **self.levels}
        return [name for name, used in varies.items() if not used]

    @property
    def width(self) -> int:
        return 2 * self.use_age + self.use_codes + sum(map(len, self.levels.values()))

    def matrix(self, rows: pd.DataFrame) -> np.ndarray:
        age = (rows["age"].to_numpy() - 50) / 20
        columns = [
            *([age, age**2] if self.use_age else []),
            *([np.log(rows["n_codes"].to_numpy())] if self.use_codes else []),
            *(rows[trait] == level for trait, levels in self.levels.items() for level in levels),
        ]
        return np.column_stack([np.empty((len(rows), 0)), *columns]).astype(np.float32)
