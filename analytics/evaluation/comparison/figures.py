"""Turn draws into the rows of `evaluation_result`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control

from phevec.analytics.evaluation.comparison.examination import Measured, Subgroup
from phevec.analytics.evaluation.metrics.bootstrap import interval, mean_of, median_of, p_value, share_interval
from phevec.analytics.evaluation.metrics.calibration import RISK_EDGES
from phevec.analytics.evaluation.tasks.study import Target

Figure = dict[str, Any]
COLUMNS = (
    *("kind", "target", "factor", "level", "against", "name", "value", "lower", "upper"),
    *("n_cases", "n_controls", "n_targets", "p_value", "q_value", "verdict"),
)
_UNBOUNDED = ("calibration_slope", "calibration_intercept", "net_benefit", "act_on_all")


def figure(kind: str, name: str, draws: np.ndarray, n_rarer: int | None = None, **more: Any) -> Figure:
    bounded = kind != "difference" and not name.endswith(_UNBOUNDED)
    found = (share_interval if bounded else interval)(draws, n_rarer)
    return {"kind": kind, "name": name, **found._asdict(), **more}


def by_target(results: Mapping[Target, Measured]) -> Iterator[Figure]:
    for target, measured in results.items():
        for name, draws in measured.draws.items():
            if np.isfinite(draws[0]):
                yield figure("target", name, draws, min(measured.counts), target=target.id, **measured.counts._asdict())
        for subgroup, (counts, draws) in measured.subgroups.items():
            more = subgroup._asdict() | counts._asdict()
            yield figure("subgroup", "auroc", draws, min(counts), target=target.id, **more)


def summaries(results: Mapping[Target, Measured]) -> Iterator[Figure]:
    """Over targets, each counting once. The targets are fixed: only people are resampled."""
    for name in next(iter(results.values())).draws:
        draws = np.array([measured.draws[name] for measured in results.values()])
        draws = draws[np.isfinite(draws[:, 0])]
        if len(draws):
            yield figure("summary", f"mean_{name}", mean_of(draws), n_targets=len(draws))
            yield figure("summary", f"median_{name}", median_of(draws), n_targets=len(draws))
    groups: dict[Subgroup, list[np.ndarray]] = defaultdict(list)
    for target, measured in results.items():
        groups[Subgroup("category", target.category)].append(measured.draws["auroc"])
        for subgroup, (_, draws) in measured.subgroups.items():
            groups[subgroup].append(draws)
    for group, members in sorted(groups.items()):
        yield figure("summary", "mean_auroc", mean_of(np.array(members)), n_targets=len(members), **group._asdict())


def calibration_curve(results: Mapping[Target, Measured]) -> Iterator[Figure]:
    """Pooled over targets."""
    totals = np.sum([measured.risk_bins for measured in results.values()], axis=0)
    for (low, high), (rows, cases, risk) in zip(pairwise(RISK_EDGES), totals.T, strict=True):
        if rows:
            place = {"factor": "risk", "level": f"{low:g} to {high:g}", "n_cases": cases, "n_controls": rows - cases}
            yield {"kind": "calibration", "name": "predicted", "value": risk / rows, **place}
            yield {"kind": "calibration", "name": "observed", "value": cases / rows, **place}


def differences(
    own: Mapping[Target, Measured],
    other: Mapping[Target, Measured],
    names: Sequence[str],
    against: str,
    false_discovery_rate: float,
) -> Iterator[Figure]:
    """Paired, since both were measured in the same samples. Verdicts allow for testing every target."""
    for name in names:
        gains = np.array([own[target].draws[name] - other[target].draws[name] for target in own])
        mean = mean_of(gains)
        tests = [
            paired_test(
                name, gain, min(measured.counts), target=target.id, against=against, **measured.counts._asdict()
            )
            for gain, (target, measured) in zip(gains, own.items(), strict=True)
        ]
        overall = paired_test(f"mean_{name}", mean, None, against=against, n_targets=len(gains))
        yield from judged(tests, false_discovery_rate)
        yield from judged([overall], false_discovery_rate)


def paired_test(name: str, gain: np.ndarray, n_rarer: int | None, **more: Any) -> Figure:
    return figure("difference", name, gain, n_rarer, p_value=p_value(gain, n_rarer), **more)


def judged(family: Sequence[Figure], rate: float) -> Iterator[Figure]:
    """Benjamini and Hochberg's procedure."""
    for test, q_value in zip(family, false_discovery_control([test["p_value"] for test in family]), strict=True):
        is_gain = test["value"] < 0 if test["name"].endswith("brier") else test["value"] > 0
        verdict = "unclear" if q_value > rate else "better" if is_gain else "worse"
        yield test | {"q_value": q_value, "verdict": verdict}
