"""One disease, from its cases to every result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.enrichment import enrichment
from phevec.analytics.subtypes.frozen import FrozenStrata, FrozenSubtypes, as_lists
from phevec.analytics.subtypes.groups import Axis, Groups, profiles
from phevec.analytics.subtypes.labels import commoner, labels
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.outcomes import compare_outcomes
from phevec.analytics.subtypes.search import Evidence, find_subtypes
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.strata import find_strata
from phevec.analytics.subtypes.survival import Survival, survival
from phevec.analytics.subtypes.trajectories import Trajectories, commonest_phecodes, trajectories
from phevec.analytics.subtypes.verdict import (
    NO_CASE,
    Verdict,
    associations,
    axis_caution,
    judge,
    mirrored,
    with_caution,
)

_TOO_FEW = "There are too few cases."


@dataclass(frozen=True)
class Analysis(Groups):
    """Its own groups are the subtypes."""

    disease: Disease
    cases: Cases
    settings: SubtypeSettings
    mixture: Mixture
    evidence: Evidence
    verdict: Verdict
    survival: Survival
    trajectories: Trajectories
    phecodes: pd.DataFrame
    """The commonest phecodes up to onset, and gained after it."""
    strata: FrozenStrata | None
    """Only where no subtypes were found."""
    axes: list[Axis]

    def frozen(self, analysis_id: str, phecode_map_hash: str) -> FrozenSubtypes:
        mixture = self.mixture
        return FrozenSubtypes(
            **as_lists(vars(mixture.projection) | vars(mixture.gaussians) | {"subtype_of": mixture.subtype_of}),
            phecode=self.disease.phecode,
            analysis_id=analysis_id,
            phecode_map_hash=phecode_map_hash,
            landmark_years=self.settings.landmark_years,
            verdict=self.verdict,
            labels=self.profiles["label"].tolist(),
            evidence=self.evidence,
            markers=mixture.markers,
            strata=self.strata,
        )


def analyse(
    disease: Disease,
    cases: Cases,
    catalogue: pd.DataFrame,
    settings: SubtypeSettings,
    min_cell_size: int = 11,
    frozen: FrozenSubtypes | None = None,
) -> Analysis:
    """Find subtypes or strata, or apply `frozen` ones, and describe them. `catalogue` gives name, category, family."""
    if frozen:
        settings = settings.model_copy(update={"landmark_years": frozen.landmark_years})
    describer = _Describer(disease, cases, catalogue, settings, min_cell_size)
    if frozen is None:
        # Here, as in the ANOVA and the outcomes, the matrices are too small to gain from threads, which spin.
        with threadpool_limits(1):
            mixture, evidence = find_subtypes(
                cases.vectors, settings, min_cell_size, held=cases.held, family=catalogue["family"], codes=cases.codes
            )
    else:
        mixture, evidence = frozen.mixture, frozen.evidence
    subtype, division = mixture.assign(cases.vectors, cases.held), evidence.division(mixture.count)
    names = frozen.labels if frozen else describer.labels(subtype, mixture.count)
    groups = describer.groups(subtype, names, division.jaccard if division else None)
    if frozen is None:
        verdict = judge(len(cases), mixture.count, evidence, groups.associations, settings)
        verdict = verdict if mixture.markers else with_caution(verdict, groups.enrichment)
        strata = describer.fit_strata() if verdict.flagged and describer.has_enough else None
    else:
        verdict = (
            frozen.verdict if frozen.verdict.flagged else mirrored(groups.associations, settings) or frozen.verdict
        )
        verdict, strata = verdict if len(cases) else NO_CASE, frozen.strata
    outlook, course, phecodes = Survival(note=_TOO_FEW), Trajectories(note=_TOO_FEW), pd.DataFrame()
    if describer.has_enough:
        outlook = survival(cases.people, subtype, settings.follow_up_years)
        with threadpool_limits(1):
            course = trajectories(cases.people, cases.later_vectors, subtype)
        phecodes = describer.around_onset(subtype)
    return Analysis(
        **vars(groups),
        disease=disease,
        cases=cases,
        settings=settings,
        mixture=mixture,
        evidence=evidence,
        verdict=verdict,
        survival=outlook,
        trajectories=course,
        phecodes=phecodes,
        strata=strata,
        axes=describer.axes(strata) if strata and len(cases) else [],
    )


@dataclass(frozen=True)
class _Describer:
    disease: Disease
    cases: Cases
    catalogue: pd.DataFrame
    settings: SubtypeSettings
    min_cell_size: int

    @property
    def has_enough(self) -> bool:
        return len(self.cases) >= self.settings.min_cases

    def labels(self, group: np.ndarray, count: int) -> list[str]:
        return labels(self.cases.held, group, count, self.catalogue, self.min_cell_size)

    def groups(
        self, group: np.ndarray, names: Sequence[str], stability: Sequence[float] | None, n_axes: int = 0
    ) -> Groups:
        """Subtypes, or the strata of one of `n_axes` axes."""
        cases, years = self.cases, self.settings.follow_up_years
        profile = profiles(cases.people, group, names, stability, years)
        if not self.has_enough:
            return Groups(group, profile, pd.DataFrame(), pd.DataFrame(), [])
        others = cases.phecodes[cases.phecodes["by_landmark"] & (cases.phecodes["phecode"] != self.disease.phecode)]
        ends = (1, len(names)) if n_axes else ()
        tests = self._named(enrichment(cases.people, others, group, self.settings.min_holders, ends))
        with threadpool_limits(1):
            outcomes = compare_outcomes(cases, group, years, "strata" if n_axes else "groups", max(n_axes, 1))
        return Groups(group, profile, associations(cases.people, group), tests, outcomes)

    def fit_strata(self) -> FrozenStrata | None:
        cases, count = self.cases, self.settings.strata
        with threadpool_limits(1):
            found = find_strata(cases.vectors, self.settings, self.min_cell_size)
        if found is None:
            return None
        strata, stability = found
        by_axis = strata.assign(strata.projection.scores(cases.vectors)).T

        def commoner_in(own: int, other: int) -> list[str]:
            return [
                commoner(cases.held, stratum == own, stratum == other, self.catalogue, self.min_cell_size)
                for stratum in by_axis
            ]

        return FrozenStrata(
            **as_lists(vars(strata.projection) | {"cuts": strata.cuts, "stability": stability}),
            min_stability=self.settings.min_stability,
            labels=[self.labels(stratum, count) for stratum in by_axis],
            low_ends=commoner_in(1, count),
            high_ends=commoner_in(count, 1),
        )

    def axes(self, frozen: FrozenStrata) -> list[Axis]:
        scores = frozen.rule.projection.scores(self.cases.vectors)
        found = []
        for axis, stratum in enumerate(frozen.rule.assign(scores).T):
            groups = self.groups(stratum, frozen.labels[axis], frozen.stability[axis], len(frozen.cuts))
            is_stable = (weakest := min(frozen.stability[axis])) >= frozen.min_stability
            found.append(
                Axis(
                    **vars(groups),
                    number=axis + 1,
                    scores=scores[:, axis],
                    low_end=frozen.low_ends[axis],
                    high_end=frozen.high_ends[axis],
                    variance_share=frozen.variance_share[axis],
                    stability=weakest,
                    is_stable=is_stable,
                    caution=axis_caution(groups.associations, self.settings, is_stable=is_stable),
                )
            )
        return found

    def around_onset(self, subtype: np.ndarray) -> pd.DataFrame:
        people, held = self.cases.people, self.cases.phecodes
        held = held.assign(family=held["phecode"].map(self.catalogue["family"]))
        held = held[(held["family"] != self.disease.family) & (held["phecode"] != self.disease.phecode)]
        after = held["years_after_onset"]
        before = commonest_phecodes(held[after <= 0], subtype, np.ones(len(people), bool))
        is_gained = (after > 0) & (after <= self.settings.follow_up_years)
        gained = commonest_phecodes(held[is_gained], subtype, people["years_after_onset"].to_numpy() > 0)
        parts = [part.assign(period=period) for period, part in (("before", before), ("gained", gained)) if len(part)]
        return self._named(pd.concat(parts, ignore_index=True)) if parts else pd.DataFrame()

    def _named(self, rows: pd.DataFrame) -> pd.DataFrame:
        if rows.empty:
            return rows
        names = self.catalogue[["name", "category", "family"]].rename(columns={"name": "comorbidity_name"})
        return rows.join(names, on="comorbidity")
