"""One target's boosted trees, as plain arrays that hold nothing about a few people."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from phevec.histories import offsets_of

if TYPE_CHECKING:
    import lightgbm

_ZERO_IS_MISSING, _MISSING_GOES_LEFT = 4, 2
"""Bits of a split's `decision_type` in LightGBM's model text."""


@dataclass(frozen=True)
class Forest:
    """LightGBM's own model text is never kept: it lists each column's extremes, and how many rows each leaf has."""

    intercept: np.ndarray
    n_splits: np.ndarray
    """Of each tree. The other arrays hold the trees end to end, and a tree has one leaf more than splits."""
    column: np.ndarray
    threshold: np.ndarray
    missing_goes_left: np.ndarray
    children: np.ndarray
    """Splits by left and right: a later split of the same tree, or the complement of the number of a leaf."""
    leaf_value: np.ndarray

    def __post_init__(self) -> None:
        """Trees come in kits from other sites, and LightGBM follows a split's children unchecked."""
        whole = (self.n_splits, self.column, self.missing_goes_left, self.children)
        if any(array.dtype.kind not in "iu" for array in whole) or self.n_splits.ndim != 1 or (self.n_splits < 1).any():
            raise ValueError("the trees are malformed")
        total = int(self.n_splits.sum())
        shapes = [array.shape for array in self.arrays().values()]
        if shapes != [(1,), shapes[1], *[(total,)] * 3, (total, 2), (total + len(self.n_splits),)]:
            raise ValueError("the trees' arrays do not match")
        size = np.repeat(self.n_splits, self.n_splits)[:, None]
        own = (np.arange(total) - np.repeat(offsets_of(self.n_splits)[:-1], self.n_splits))[:, None]
        inside = np.where(self.children < 0, ~self.children <= size, (own < self.children) & (self.children < size))
        finite = all(np.isfinite(array).all() for array in (self.intercept, self.threshold, self.leaf_value))
        if not (inside.all() and finite and (self.column >= 0).all()):
            raise ValueError("a split leads nowhere, or a number is not finite")

    @classmethod
    def of(cls, intercept: float, roots: Iterable[dict] = (), columns: Any = (), min_leaf: int = 1) -> Self:
        """From the trees of `Booster.dump_model`, whose features are these `columns`.

        LightGBM only estimates the size of a leaf, from its Hessians. A branch with under `min_leaf` rows is cut off
        here, and its rows follow the other branch.
        """
        n_splits: list[int] = []
        splits: list[list[Any]] = []
        leaves: list[float] = []

        def add(node: dict, first_split: int, first_leaf: int) -> int:
            while "left_child" in node:
                smaller, larger = sorted((node["left_child"], node["right_child"]), key=_rows)
                if _rows(smaller) >= min_leaf:
                    break
                node = larger
            else:
                leaves.append(node["leaf_value"])
                return ~(len(leaves) - 1 - first_leaf)
            goes_left = node["default_left"] if node["missing_type"] == "Zero" else node["threshold"] >= 0
            number, split = len(splits) - first_split, [columns[node["split_feature"]], node["threshold"], goes_left]
            splits.append(split)
            split += [add(node[side], first_split, first_leaf) for side in ("left_child", "right_child")]
            return number

        for root in roots:
            before = len(splits)
            if add(root, before, len(leaves)) < 0:
                intercept += leaves.pop()
            else:
                n_splits.append(len(splits) - before)
        table = np.array(splits, np.float64).reshape(-1, 5)
        return cls(
            np.array([intercept], np.float64),
            np.array(n_splits, np.int32),
            table[:, 0].astype(np.int32),
            table[:, 1].copy(),
            table[:, 2].astype(np.uint8),
            table[:, 3:].astype(np.int32),
            np.array(leaves, np.float64),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Self:
        return cls(*(arrays[prefix + field.name] for field in fields(cls)))

    @property
    def columns(self) -> np.ndarray:
        """Those that some split reads, in order."""
        return np.unique(self.column)

    def scores(self, matrix: sparse.csr_array) -> np.ndarray:
        """`matrix` holds only `columns`."""
        if not len(self.n_splits) or not matrix.shape[0]:
            return np.full(matrix.shape[0], self.intercept[0])
        return self.intercept[0] + self._booster.predict(sparse.csr_matrix(matrix), raw_score=True, num_threads=1)

    @cached_property
    def _booster(self) -> "lightgbm.Booster":
        import lightgbm

        used, feature = np.unique(self.column, return_inverse=True)
        by_split = {
            "split_feature": feature,
            "threshold": self.threshold,
            "decision_type": _ZERO_IS_MISSING + _MISSING_GOES_LEFT * (self.missing_goes_left != 0),
            "left_child": self.children[:, 0],
            "right_child": self.children[:, 1],
        }
        words = {name: list(map(repr, array.tolist())) for name, array in by_split.items()}
        values, offsets = list(map(repr, self.leaf_value.tolist())), offsets_of(self.n_splits).tolist()
        lines = ["tree", "version=v4", "num_class=1", "label_index=0", f"max_feature_idx={len(used) - 1}"]
        lines += ["feature_names=" + " ".join(map(str, used)), "feature_infos=" + " ".join(["none"] * len(used)), ""]
        for tree, (start, stop) in enumerate(pairwise(offsets)):
            lines += [f"Tree={tree}", f"num_leaves={stop - start + 1}", "num_cat=0"]
            lines += [f"{name}={' '.join(found[start:stop])}" for name, found in words.items()]
            lines += ["leaf_value=" + " ".join(values[start + tree : stop + tree + 1]), "", ""]
        return lightgbm.Booster(model_str="\n".join([*lines, "end of trees", ""]))


def recount(node: dict, sizes: np.ndarray) -> int:
    """Give the leaves of a dumped tree these sizes, in place of their numbers of rows."""
    if "left_child" in node:
        node["internal_count"] = recount(node["left_child"], sizes) + recount(node["right_child"], sizes)
    else:
        node["leaf_count"] = int(sizes[node.get("leaf_index", 0)])
    return _rows(node)


def _rows(node: dict) -> int:
    return node.get("internal_count", node.get("leaf_count", 0))
