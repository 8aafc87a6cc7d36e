"""Whether the clusters deserve to be called subtypes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from phevec.analytics.subtypes.covariates import levels
from phevec.analytics.subtypes.search import Evidence
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.warehouse.tables.subtypes import VerdictKind

ARTEFACTS: dict[str, VerdictKind] = {
    "site": "mirrors-site",
    "record_length": "mirrors-record-length",
    "onset_year": "mirrors-onset-year",
}
_BINS = 10
# Jaccard overlaps of a subtype with a phecode's holders: nearly the same people, and enough to be a second marker.
_COINCIDES, _ALSO_MARKS = 0.9, 0.5


@dataclass(frozen=True)
class Verdict:
    outcome: VerdictKind
    reason: str

    @property
    def flagged(self) -> bool:
        return self.outcome != "subtypes"


NO_CASE = Verdict("too-few-cases", "There is no case.")


def associations(people: pd.DataFrame, subtype: np.ndarray) -> pd.DataFrame:
    """How much of the subtypes' entropy each factor explains (Theil's U, less its expectation under independence)."""
    if len(np.unique(subtype)) < 2:
        return pd.DataFrame()
    factors = {
        # Not pooled, because subtypes may follow many small sites. Its bias is subtracted below.
        "site": pd.factorize(people["site"], use_na_sentinel=False)[0],
        "record_length": _deciles(people["n_events"]),
        "onset_year": _deciles(people["onset_year"]),
        "onset_age": _deciles(people["onset_age"]),
        "sex": levels(people["sex"]),
    }
    entropy = stats.entropy(np.bincount(subtype))
    rng = np.random.default_rng(0)
    rows = []
    for name, level in factors.items():
        if len(np.unique(level)) > 1:
            by_chance = np.mean([_mutual_information(rng.permutation(subtype), level) for _ in range(10)])
            gained, room = _mutual_information(subtype, level) - by_chance, entropy - by_chance
            test = stats.chi2_contingency(stats.contingency.crosstab(subtype, levels(pd.Series(level))).count)
            explained = float(np.clip(gained / room, 0, 1)) if room > 1e-9 else 0.0
            rows.append({"factor": name, "explained": explained, "p_value": test.pvalue})
    return pd.DataFrame(rows)


def _mutual_information(one: np.ndarray, other: np.ndarray) -> float:
    """Of two arrays of small whole numbers. scikit-learn's spends fifty times as long, on checking them."""
    parts = (one, other, one * (other.max() + 1) + other)
    first, second, joint = (special.entr(np.bincount(part) / len(part)).sum() for part in parts)
    return float(first + second - joint)


def _deciles(values: pd.Series) -> np.ndarray:
    """Equal values share a bin."""
    return ((values.rank(method="average") - 0.5) * _BINS // len(values)).to_numpy(int)


def judge(cases: int, count: int, evidence: Evidence, associated: pd.DataFrame, settings: SubtypeSettings) -> Verdict:
    """`count` is the number of subtypes that the search returned. No reason states a number of people."""
    if cases < settings.min_cases:
        return Verdict("too-few-cases", f"There are fewer than {settings.min_cases:,} cases, too few to divide.")
    division, best = evidence.division(count), evidence.best
    if division is None:
        if best is None:
            return Verdict("one-group", "The cases' vectors are all alike.")
        if evidence.lacks_pattern:
            return Verdict(
                "one-group",
                "Some clusters lie apart in the vectors, but only by a code or two, or by age or sex: no pattern of "
                "codes goes with them.",
            )
        if best.components == 1:
            return Verdict("one-group", "One Gaussian describes the cases best.")
        return Verdict(
            "one-group",
            f"BIC prefers {best.components} components, but no valley in their density sets a sizeable group apart.",
        )
    weakest = min(division.jaccard)
    if weakest < settings.min_stability:
        return Verdict(
            "unstable",
            f"The {count} clusters do not come back when the cases are resampled: the weakest overlaps its match by "
            f"{weakest:.2f}, and {settings.min_stability:.2f} is needed.",
        )
    if mirror := mirrored(associated, settings):
        return mirror
    if (division.valley or 0) >= settings.max_valley:
        return Verdict("not-separated", f"The {count} clusters cut through a continuum: no valley lies between two.")
    if evidence.lacks_pattern and settings.count:
        return Verdict("not-separated", f"Two of the {count} clusters differ by no pattern of codes.")
    found = (
        f"The {count} groups lie apart and come back"
        if evidence.cover is None
        else f"Most cases have exactly one of {count} unrelated conditions. The groups that these mark come back"
    )
    return Verdict(
        "subtypes",
        f"{found} when the cases are resampled (stability {weakest:.2f}). "
        "Site, record length and onset year do not account for them.",
    )


def with_caution(verdict: Verdict, tests: pd.DataFrame) -> Verdict:
    """Say so where a subtype is only the holders of one phecode, as happens with short records and counts of codes."""
    if verdict.flagged or tests.empty:
        return verdict
    overlaps = tests.assign(overlap=tests["n_with"] / (tests["n_cases"] + tests["n_rest_with"]))
    by_family = overlaps.sort_values("overlap", ascending=False, kind="stable").drop_duplicates(["subtype", "family"])
    cautions = [
        f" Subtype {number} is little more than the cases with {markers['comorbidity_name'].iloc[0]}."
        for number, markers in by_family[by_family["overlap"] >= _ALSO_MARKS].groupby("subtype")
        if len(markers) == 1 and markers["overlap"].iloc[0] >= _COINCIDES
    ]
    return Verdict(verdict.outcome, verdict.reason + "".join(cautions))


def axis_caution(associated: pd.DataFrame, settings: SubtypeSettings, *, is_stable: bool) -> str | None:
    cautions = [] if is_stable else ["These strata do not come back when the cases are resampled."]
    if mirror := mirrored(associated, settings, "strata"):
        cautions.append(mirror.reason)
    return " ".join(cautions) or None


def mirrored(associated: pd.DataFrame, settings: SubtypeSettings, called: str = "clusters") -> Verdict | None:
    """The verdict on clusters that mostly follow how the data was recorded, if they do."""
    artefacts = [row for row in associated.itertuples() if row.factor in ARTEFACTS]
    worst = max(artefacts, key=lambda row: row.explained, default=None)
    if worst is None or worst.explained <= settings.max_explained:
        return None
    factor = worst.factor.replace("_", " ")
    return Verdict(
        ARTEFACTS[worst.factor], f"The {called} mostly mirror {factor}, which explains {worst.explained:.0%} of them."
    )
