"""The baseline of a study: pandas for the features, then five settings of LightGBM for each outcome and horizon.

    python -m benchmarks.study_script DIR

DIR holds the warehouse's tables as plain Parquet, so the script is spared reading a CDM. It writes its test people's
labels and risks there. It fits no other method, and gives no interval and no report.
"""

import os
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse

OUTCOMES, HORIZONS = ("death", "phecode:428", "phecode:433"), (365, 1096, 1826)
_WINDOWS = (30, 365, 1826, np.inf)
_SETTINGS = [
    {"num_leaves": leaves, "min_data_in_leaf": least, "feature_fraction": share}
    for leaves, least, share in ((4, 20, 0.5), (8, 50, 0.5), (16, 50, 0.3), (31, 20, 0.5), (63, 100, 0.3))
]
_SHARED = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 5, "feature_pre_filter": False, "verbosity": -1}
# Otherwise every fit starts by building its histograms both ways, to time them.
_SHARED["force_row_wise"] = True


def main(folder: Path) -> None:
    people, events, phecodes = (pd.read_parquet(folder / f"{name}.parquet") for name in ("people", "events", "map"))
    events["code"], codes = pd.factorize(events["code"])
    events["row"] = pd.Index(people["person_id"]).get_indexer(events.pop("person_id"))
    events["ago"] = people["entry"].to_numpy()[events["row"]] - events.pop("day")
    phecodes["code"], (phecodes["column"], _) = codes.get_indexer(phecodes["code"]), pd.factorize(phecodes["phecode"])
    features = _features(people, events[events["ago"] >= 0], phecodes)
    results = []
    for outcome in OUTCOMES:
        own = events[events["code"].isin(phecodes["code"][phecodes["phecode"] == outcome.removeprefix("phecode:")])]
        dies = people["death"] - people["entry"]
        comes = dies if outcome == "death" else -own.groupby("row")["ago"].max().reindex(people.index)
        for days in HORIZONS:
            is_case = comes <= days
            known = ~(comes <= 0) & (is_case | (dies <= days) | (people["leaves"] - people["entry"] >= days))
            train, validation, test = (
                np.flatnonzero(known & (people["split"] == name)) for name in ("train", "validation", "test")
            )
            risk = _best(features, is_case.to_numpy(), train, validation).predict(features[test])
            tested = people[["person_id"]].iloc[test]
            results.append(tested.assign(target=f"{outcome}@{days}", is_case=is_case, risk=risk))
    pd.concat(results).to_parquet(folder / "risks.parquet")


def _features(people: pd.DataFrame, events: pd.DataFrame, phecodes: pd.DataFrame) -> sparse.csr_matrix:
    rolled_up = events.merge(phecodes[["code", "column"]], on="code")[["row", "column", "ago"]].drop_duplicates()
    blocks = []
    for frame in (events.rename(columns={"code": "column"}), rolled_up):
        for days in _WINDOWS:
            counts = frame[frame["ago"] < days].groupby(["row", "column"], as_index=False).size()
            entries = counts["size"].astype(np.float32), (counts["row"], counts["column"])
            block = sparse.csc_matrix(entries, shape=(len(people), frame["column"].max() + 1))
            blocks.append(block[:, block.getnnz(axis=0) >= 20])
    record = events.groupby("row")["ago"].agg(["min", "max", "size"]).reindex(people.index)
    plain = record.assign(age=people["entry"] - people["birth"]).join(pd.get_dummies(people[["sex", "race"]]))
    return sparse.hstack([sparse.csc_matrix(plain.to_numpy(np.float32)), *blocks], format="csr")


def _best(
    features: sparse.csr_matrix, is_case: np.ndarray, train: np.ndarray, validation: np.ndarray
) -> lightgbm.Booster:
    """The five settings share one binning."""
    training = lightgbm.Dataset(features[train], is_case[train], params=_SHARED)
    held_out = training.create_valid(features[validation], is_case[validation])
    boosters = (
        lightgbm.train(
            _SHARED | own | {"num_threads": int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))},
            training,
            2000,
            [held_out],
            callbacks=[lightgbm.early_stopping(40, verbose=False)],
        )
        for own in _SETTINGS
    )
    return min(boosters, key=lambda booster: booster.best_score["valid_0"]["binary_logloss"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
