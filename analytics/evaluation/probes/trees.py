"""The probes of `boosting`: LightGBM for each target, with its settings chosen on validation people."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from phevec.analytics.evaluation.probes.batches import on_threads
from phevec.analytics.evaluation.probes.design import Columns
from phevec.analytics.evaluation.probes.forest import Forest, recount

if TYPE_CHECKING:
    import lightgbm


class Setting(NamedTuple):
    num_leaves: int
    min_data_in_leaf: int
    feature_fraction: float


SETTINGS = (Setting(4, 10, 0.5), Setting(12, 20, 0.3), Setting(32, 20, 0.3))
"""In order of size. A larger one is tried only while the last has gained."""
RACE_RATE, RATE = 0.25, 0.05
MAX_COLUMNS = 600
"""For one target: those most associated with it among training rows."""

_MAX_ROUNDS = 2000
_PATIENCE = 2.0
"""Rounds without a gain before stopping, times the learning rate."""
_CONTROLS_PER_CASE, _FEWEST_CONTROLS = 10, 10_000
_NEGLIGIBLE = 0.01
_WORTH_REFINING = 2.0
"""Validation log-likelihood that a second round must gain. Early stopping on noise alone finds about half of it."""
_NOT_MISSING = 1e-30
_PARAMETERS = {
    # Sums in another order would give other trees, so each target has one thread and targets run side by side.
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "seed": 0,
    "verbosity": -1,
    "zero_as_missing": True,
    "feature_pre_filter": False,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "lambda_l2": 5.0,
    "max_delta_step": 4.0,
    # LightGBM's default halves each Poisson step. `max_delta_step` bounds them here.
    "poisson_max_delta_step": 1e-9,
}


@dataclass(frozen=True)
class Trees:
    forests: tuple[Forest, ...]
    """One for each target."""
    width: int
    """Of the covariates and features together."""

    def __post_init__(self) -> None:
        if any(forest.column.max(initial=-1) >= self.width for forest in self.forests):
            raise ValueError("the trees read a column that there is not")

    def __len__(self) -> int:
        return len(self.forests)

    def logits(self, columns: Columns) -> np.ndarray:
        """Rows by targets: log odds, or the log of the factor on a row's exposure."""
        if (width := sum(part.shape[1] for part in columns if part is not None)) != self.width:
            raise ValueError(f"the trees read {self.width} columns, and were given {width}")
        scores = on_threads(lambda forest: forest.scores(_matrix(columns, forest.columns)), self.forests)
        return np.column_stack([np.empty((len(columns.covariates), 0)), *scores])

    def only(self, targets: Iterable[int]) -> Self:
        return type(self)(tuple(self.forests[target] for target in targets), self.width)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(tuple(forest for part in parts for forest in part.forests), parts[0].width)

    def arrays(self) -> dict[str, np.ndarray]:
        found = {f"{n}/{name}": array for n, one in enumerate(self.forests) for name, array in one.arrays().items()}
        return {"shape": np.array([self.width, len(self)], np.int64), **found}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Damaged arrays raise a KeyError or a ValueError."""
        width, count = map(int, arrays["shape"].tolist())
        return cls(tuple(Forest.from_arrays(arrays, f"{target}/") for target in range(count)), width)


class TreeTuner:
    """Fits on training rows. The loss of validation rows chooses each target's setting and number of trees."""

    targets_at_once = 1

    def __init__(
        self,
        columns: Columns,
        train: np.ndarray,
        validation: np.ndarray,
        min_cell_size: int = 11,
        person: np.ndarray | None = None,
    ) -> None:
        """Every leaf has `min_cell_size` training people. `person` says whose each row is, if some have several."""
        self._person = train if person is None else person[train]
        training = _matrix(columns.take(train))
        self._train, self._validation, self._min_leaf = train, validation, min_cell_size
        self._width, self._useful = training.shape[1], _useful_columns(training, min_cell_size)
        self._training = training[:, self._useful]
        self._held_out = _matrix(columns.take(validation), self._useful)

    def fit(self, labels: np.ndarray, *, refines: bool = False) -> Trees:
        """`labels` are rows by targets: CASE, CONTROL and NEITHER as int8, or else signed exposures.

        An exposure is a row's expected cumulative hazard. It is positive if the row ends in the event, and zero if
        the row is left out. With `refines` the exposures hold an earlier score, and the new one is zero or gains.
        """
        return Trees(tuple(on_threads(lambda column: self._forest(column, refines), labels.T)), self._width)

    def _forest(self, labels: np.ndarray, refines: bool) -> Forest:
        train, validation = labels[self._train], labels[self._validation]
        is_hazard = labels.dtype.kind == "f"
        events, others = np.count_nonzero(train > 0), np.count_nonzero(train < 0)
        if not events or not (others or is_hazard):
            return Forest.of(0)
        intercept = 0 if refines else np.log(events / (np.abs(train).sum(dtype=float) if is_hazard else others))
        if events + others < 2 * self._min_leaf or not validation.any() or not len(self._useful):
            return Forest.of(intercept)
        chosen = _associated_columns(self._training, train, intercept)
        binned = _binned(self._training, chosen, train, intercept)
        held_out = _binned(self._held_out, chosen, validation, intercept, binned)

        def boost(setting: Setting, rate: float) -> _Boosted:
            least = max(setting.min_data_in_leaf, self._min_leaf)
            own = {"objective": "poisson" if is_hazard else "binary", "min_data_in_leaf": least, "learning_rate": rate}
            return _boost(_PARAMETERS | setting._asdict() | own, binned, held_out)

        best, winner = boost(SETTINGS[0], RACE_RATE), SETTINGS[0]
        for setting in () if refines else SETTINGS[1:]:
            if (rival := boost(setting, RACE_RATE)).gain <= best.gain:
                break
            best, winner = rival, setting
        if not refines:
            best = boost(winner, RATE)
        if best.gain * np.count_nonzero(validation) < (_WORTH_REFINING if refines else _NEGLIGIBLE):
            return Forest.of(intercept)
        roots = [tree["tree_structure"] for tree in best.booster.dump_model(best.rounds)["tree_info"]]
        rows = np.flatnonzero(train)
        if len(first := np.unique(self._person[rows], return_index=True)[1]) < len(rows):
            one_each = sparse.csr_matrix(self._training[rows[first]][:, chosen])
            leaves = best.booster.predict(one_each, num_iteration=best.rounds, pred_leaf=True, num_threads=1)
            for root, reached in zip(roots, leaves.reshape(len(first), -1).T, strict=True):
                recount(root, np.bincount(reached, minlength=SETTINGS[-1].num_leaves))
        return Forest.of(intercept, roots, self._useful[chosen], self._min_leaf)


class _Boosted(NamedTuple):
    booster: "lightgbm.Booster"
    rounds: int
    gain: float
    """The fall in validation rows' mean loss, after that many rounds."""


def _boost(parameters: dict[str, Any], training: "lightgbm.Dataset", held_out: "lightgbm.Dataset") -> _Boosted:
    """Early stopping, at which no tree at all may be best."""
    import lightgbm

    booster = lightgbm.Booster(parameters, training).add_valid(held_out, "validation")
    start, best = booster.eval_valid()[0][2], _Boosted(booster, 0, 0)
    for rounds in range(1, _MAX_ROUNDS + 1):
        booster.update()
        if (gain := start - booster.eval_valid()[0][2]) > best.gain:
            best = _Boosted(booster, booster.current_iteration(), gain)
        elif rounds - best.rounds >= _PATIENCE / parameters["learning_rate"]:
            break
    return best


def _binned(
    matrix: sparse.csr_array,
    columns: np.ndarray,
    labels: np.ndarray,
    intercept: float,
    reference: "lightgbm.Dataset | None" = None,
) -> "lightgbm.Dataset":
    """Every case, and where cases are rare a seeded sample of the controls, weighted to stand for all."""
    import lightgbm

    cases, controls = np.flatnonzero(labels > 0), np.flatnonzero(labels < 0)
    size = min(len(controls), max(_CONTROLS_PER_CASE * len(cases), _FEWEST_CONTROLS))
    rows = np.sort(np.concatenate([cases, np.random.default_rng(0).choice(controls, size, replace=False)]))
    is_case = labels[rows] > 0
    return lightgbm.Dataset(
        sparse.csr_matrix(matrix[rows][:, columns]),
        is_case.astype(np.float32),
        weight=np.where(is_case, 1, len(controls) / max(size, 1)),
        init_score=intercept + np.log(np.abs(labels[rows]), dtype=np.float64),
        reference=reference,
        params=_PARAMETERS,
    )


def _matrix(columns: Columns, chosen: np.ndarray | None = None) -> sparse.csr_array:
    """All of the covariates and features side by side, or the `chosen` ones, which are in order.

    To the trees an absent entry is missing, and so is a zero. The zero of a covariate is a value like any other.
    """
    parts = [part for part in columns if part is not None]
    if chosen is not None:
        split = parts[0].shape[1]
        parts = [parts[0][:, chosen[chosen < split]], *(part[:, chosen[chosen >= split] - split] for part in parts[1:])]
    filled = [
        sparse.csr_array(np.where(part == 0, _NOT_MISSING, part) if isinstance(part, np.ndarray) else part)
        for part in parts
    ]
    return sparse.hstack(filled, format="csr", dtype=np.float32)


def _useful_columns(training: sparse.csr_array, min_leaf: int) -> np.ndarray:
    """Those with entries enough for a leaf. Of equal columns the last stays: the widest window, or the phecode."""
    common = np.flatnonzero(np.bincount(training.indices, minlength=training.shape[1]) >= min_leaf)[::-1]
    signature = training.T @ np.random.default_rng(0).random(training.shape[0])
    return np.sort(common[np.unique(signature[common], return_index=True)[1]])


def _associated_columns(training: sparse.csr_array, labels: np.ndarray, intercept: float) -> np.ndarray:
    """By the score test of each column alone. One that most rows have always stays, since it may act in any shape."""
    if training.shape[1] <= MAX_COLUMNS:
        return np.arange(training.shape[1])
    expected = np.abs(labels, dtype=np.float64)
    expected *= np.count_nonzero(labels > 0) / expected.sum()
    excess, total = np.column_stack([(labels > 0) - expected, expected]).T @ training
    variance = expected @ training.power(2) - total**2 / expected.sum()
    statistic = excess**2 / (np.maximum(variance, 0) + 1)
    statistic[np.bincount(training.indices, minlength=training.shape[1]) > training.shape[0] / 2] = np.inf
    return np.sort(np.argsort(-statistic, kind="stable")[:MAX_COLUMNS])
