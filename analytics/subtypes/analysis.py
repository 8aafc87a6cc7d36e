"""One disease, from its cases to every result."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.enrichment import enrichment, labels
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.search import Evidence, find_subtypes
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.survival import Survival, survival
from phevec.analytics.subtypes.trajectories import Trajectories, commonest_phecodes, trajectories
from phevec.analytics.subtypes.verdict import Verdict, associations, judge, mirrored, with_caution

_TOO_FEW = "There are too few cases."


@dataclass(frozen=True)
class Analysis:
    """A table that cannot be computed is an empty frame."""

    disease: Disease
    cases: Cases
    settings: SubtypeSettings
    mixture: Mixture
    evidence: Evidence
    verdict: Verdict
    subtype: np.ndarray
    """Of each case."""
    profiles: pd.DataFrame
    """One row per subtype."""
    associations: pd.DataFrame
    enrichment: pd.DataFrame
    survival: Survival
    trajectories: Trajectories
    phecodes: pd.DataFrame
    """The commonest phecodes up to onset, and gained after it."""

    def frozen(self, analysis_id: str, phecode_map_hash: str) -> FrozenSubtypes:
        mixture = self.mixture
        arrays = vars(mixture.projection) | vars(mixture.gaussians) | {"subtype_of": mixture.subtype_of}
        return FrozenSubtypes(
            **{name: array.tolist() for name, array in arrays.items()},
            phecode=self.disease.phecode,
            analysis_id=analysis_id,
            phecode_map_hash=phecode_map_hash,
            landmark_years=self.settings.landmark_years,
            verdict=self.verdict,
            labels=self.profiles["label"].tolist(),
            evidence=self.evidence,
        )


def analyse(
    disease: Disease,
    cases: Cases,
    catalogue: pd.DataFrame,
    settings: SubtypeSettings,
    min_cell_size: int = 11,
    frozen: FrozenSubtypes | None = None,
) -> Analysis:
    """Find subtypes, or apply `frozen` ones, and describe them. `catalogue` gives name, category and family."""
    if frozen is None:
        # Here and in the ANOVA the matrices are too small to gain from threads, which spin on a busy host.
        with threadpool_limits(1):
            mixture, evidence = find_subtypes(cases.vectors, settings, min_cell_size)
    else:
        mixture, evidence = frozen.mixture, frozen.evidence
        settings = settings.model_copy(update={"landmark_years": frozen.landmark_years})
    subtype = mixture.assign(cases.vectors)
    enough = len(cases) >= settings.min_cases
    associated = associations(cases.people, subtype) if enough else pd.DataFrame()
    tests = phecodes = pd.DataFrame()
    outlook, course = Survival(note=_TOO_FEW), Trajectories(note=_TOO_FEW)
    if enough:
        others = cases.phecodes[cases.phecodes["phecode"] != disease.phecode]
        tests = _named(
            enrichment(cases.people, others[others["by_landmark"]], subtype, settings.min_holders), catalogue
        )
        outlook = survival(cases.people, subtype, settings.follow_up_years)
        with threadpool_limits(1):
            course = trajectories(cases.people, cases.later_vectors, subtype)
        others = others.assign(family=others["phecode"].map(catalogue["family"]))
        others = others[others["family"] != disease.family]
        phecodes = _named(_around_onset(cases.people, others, subtype, settings.follow_up_years), catalogue)
    if frozen is None:
        verdict = with_caution(judge(len(cases), mixture.count, evidence, associated, settings), tests)
        names = labels(tests, mixture.count, min_cell_size)
    else:
        verdict = frozen.verdict if frozen.verdict.flagged else mirrored(associated, settings) or frozen.verdict
        names = frozen.labels
    profiles = _profiles(cases.people, subtype, names, evidence, settings.follow_up_years)
    tables = (profiles, associated, tests, outlook, course, phecodes)
    return Analysis(disease, cases, settings, mixture, evidence, verdict, subtype, *tables)


def _around_onset(people: pd.DataFrame, held: pd.DataFrame, subtype: np.ndarray, years: int) -> pd.DataFrame:
    after = held["years_after_onset"]
    before = commonest_phecodes(held[after <= 0], subtype, np.ones(len(people), bool))
    gained = commonest_phecodes(
        held[(after > 0) & (after <= years)], subtype, people["years_after_onset"].to_numpy() > 0
    )
    parts = [part.assign(period=period) for period, part in (("before", before), ("gained", gained)) if len(part)]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _named(rows: pd.DataFrame, catalogue: pd.DataFrame) -> pd.DataFrame:
    if rows.empty:
        return rows
    return rows.join(catalogue[["name", "category", "family"]], on="comorbidity").rename(
        columns={"name": "comorbidity_name"}
    )


def _profiles(
    people: pd.DataFrame, subtype: np.ndarray, names: list[str], evidence: Evidence, years: int
) -> pd.DataFrame:
    division = evidence.division(len(names))
    rows = []
    for number, label in enumerate(names, start=1):
        members = people[subtype == number]
        ages, seen = members["onset_age"], members["years_after_onset"]
        rows.append(
            {
                "subtype": number,
                "label": label,
                "n_cases": len(members),
                "n_female": (members["sex"] == "female").sum(),
                "n_male": (members["sex"] == "male").sum(),
                "stability": division.jaccard[number - 1] if division else np.nan,
                **{f"onset_age_p{percent}": ages.quantile(percent / 100) for percent in (10, 25, 50, 75, 90)},
                "median_events": members["n_events"].median(),
                "mean_years_after_onset": seen[seen > 0].clip(upper=years).mean(),
                "n_died_by_landmark": members["died_by_landmark"].sum(),
                "n_at_risk": (members["follow_up"] > 0).sum(),
                "n_deaths": (members["died"] & (members["follow_up"] <= years)).sum(),
                "n_deaths_unobserved": members["died_later"].sum(),
            }
        )
    return pd.DataFrame(rows)
