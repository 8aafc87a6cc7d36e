"""The parts of an analysis that may leave the warehouse, as `Disclosure` judges them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from phevec.analytics.disclosure import Contrast, Disclosure
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.cases import YEAR
from phevec.analytics.subtypes.enrichment import ALPHA, Z_95, holders_by_subtype, typical
from phevec.analytics.subtypes.groups import Axis, Groups
from phevec.analytics.subtypes.outcomes import IN_STAY_CAVEAT, MIN_EVENTS, OutcomeComparison

OLDEST = 90
"""A greater age is shown as this."""


@dataclass(frozen=True)
class ShownOutcome:
    comparison: OutcomeComparison
    cells: Disclosure

    @cached_property
    def risks(self) -> dict[int, str]:
        """Of each group that is large enough, as a rounded share or a bound."""
        cells, found = self.cells, {}
        for row in self.comparison.risks.itertuples():
            if not cells.describes(row.n_at_risk) or np.isnan(row.risk):
                continue
            if not self.comparison.is_forecast:
                found[row.subtype] = cells.share(row.n_events, row.n_at_risk)
            elif cells.hides(row.n_events, row.n_at_risk - row.n_events):
                found[row.subtype] = f"<{cells.minimum} {'with' if cells.hides(row.n_events) else 'without'} it"
            else:
                found[row.subtype] = cells.share(row.risk * row.n_at_risk, row.n_at_risk)
        return found

    @cached_property
    def curves(self) -> dict[int, pd.DataFrame]:
        """years, risk, lower and upper, under the rules of survival curves. A group with a few events has none."""
        steps = self.comparison.curves
        if steps.empty:
            return {}
        spared = _complement(steps, "risk", "survival").rename(columns={"n_events": "n_deaths"})
        curves = self.cells.curves(spared, self.comparison.years or 0)
        return {number: _complement(own, "survival", "risk").round(2) for number, own in curves.items() if len(own)}

    @property
    def has_figures(self) -> bool:
        """Whether the test's p-value and concordances may be shown."""
        risks = self.comparison.risks
        return self.comparison.added_value.adds is not None and self.cells.may_test(
            risks["n_events"], risks["n_at_risk"]
        )

    @property
    def title(self) -> str:
        name, years = self.comparison.outcome_name, self.comparison.years
        if years is None:
            return name
        months = round(12 * years)
        number, unit = (months, "month") if months % 12 else (months // 12, "year")
        if (days := round(YEAR * years)) < 28:
            number, unit = days, "day"
        return f"{name} within {number} {unit}{'s' * (number > 1)} of the landmark"

    @property
    def statement(self) -> str:
        found = self.comparison.added_value
        if self._test_would_narrow_a_count:
            return "There are too few events to show whether they add anything." + IN_STAY_CAVEAT * (
                not self.comparison.is_forecast
            )
        if not self.has_figures:
            return found.statement
        first, stop, rest = found.statement.partition(".")
        p_value = "p < 0.0001" if (found.p_bonferroni or 0) < 0.0001 else f"p = {found.p_bonferroni:.2g}"
        concordance = f"concordance from {found.concordance_without:.2f} to {found.concordance_with:.2f}"
        return f"{first} ({concordance}, {p_value}){stop}{rest}"

    @property
    def _test_would_narrow_a_count(self) -> bool:
        """A test needs 20 events, so one beside two groups of `<11` would mean exactly 10 in each."""
        risks = self.comparison.risks
        if len(risks) < 2 or self.cells.may_test(risks["n_events"], risks["n_at_risk"]):
            return False
        sides = [risks["n_events"]] + [risks["n_at_risk"] - risks["n_events"]] * (not self.comparison.is_forecast)
        return any(sum(self.cells.band(count).low for count in side) < MIN_EVENTS for side in sides)


def _complement(curve: pd.DataFrame, given: str, wanted: str) -> pd.DataFrame:
    flipped = {wanted: 1 - curve[given], "lower": 1 - curve["upper"], "upper": 1 - curve["lower"]}
    return curve.drop(columns=given).assign(**flipped)


G = TypeVar("G", bound=Groups)


@dataclass(frozen=True)
class ShownGroups(Generic[G]):
    """The subtypes, or the strata of one axis."""

    analysis: G
    cells: Disclosure

    @cached_property
    def outcomes(self) -> list[ShownOutcome]:
        return [ShownOutcome(comparison, self.cells) for comparison in self.analysis.outcomes]

    @property
    def sizes(self) -> list[int]:
        return self.analysis.profiles["n_cases"].tolist()

    @property
    def profiles(self) -> pd.DataFrame:
        """Of the subtypes that are large enough to describe."""
        profiles = self.analysis.profiles
        return profiles[self.cells.describes(profiles["n_cases"])]

    @property
    def associations(self) -> pd.DataFrame:
        return self._without_sex(self.analysis.associations, "factor")

    @cached_property
    def enriched(self) -> pd.DataFrame:
        """The significant enrichments, with the fields of `Contrast` in place of their own estimates."""
        tests = self.analysis.enrichment
        if tests.empty:
            return tests
        found = tests[(tests["q_value"] < ALPHA) & (tests["log_odds_ratio"] > 0)]
        return self.contrasts(found[self.cells.describes(found["n_with"])])

    def contrasts(self, tests: pd.DataFrame) -> pd.DataFrame:
        """These rows of the enrichment, with the fields of `Contrast` in place of their own estimates."""
        every = self.analysis.enrichment
        having = every.pivot(index="comorbidity", columns="subtype", values="n_with")
        # As in `holders_by_subtype`, the groups that have no rows come last, together.
        holders = (every["n_with"] + every["n_rest_with"]).groupby(every["comorbidity"]).first()
        counts = np.column_stack([having, holders - having.sum(axis=1)])
        _, sizes = holders_by_subtype(every[every["comorbidity"] == having.index[0]])
        places = having.index.get_indexer(tests["comorbidity"]), having.columns.get_indexer(tests["subtype"])
        contrasts = [
            self.cells.contrast(counts[line], sizes, own, row.log_odds_ratio, row.standard_error)
            for line, own, row in zip(*places, tests.itertuples(), strict=True)
        ]
        return tests.assign(**pd.DataFrame(contrasts, tests.index, Contrast._fields))

    @cached_property
    def typical(self) -> pd.DataFrame:
        """The rows of `enriched` that best mark each subtype, the best first."""
        if self.enriched.empty:
            return self.enriched
        return self.enriched.loc[typical(self.analysis.enrichment, self.cells.minimum).index]

    def _without_sex(self, rows: pd.DataFrame, column: str) -> pd.DataFrame:
        """Each subtype's share of women is shown, so a statistic on sex could reveal a small count of one sex."""
        profiles = self.analysis.profiles
        allowed = all(self.cells.may_test(profiles[sex], profiles["n_cases"]) for sex in ("n_female", "n_male"))
        return rows if allowed or rows.empty else rows[rows[column] != "sex"]


@dataclass(frozen=True)
class ShownAnalysis(ShownGroups[Analysis]):
    years: int | None = None
    """The span of the survival curves' grid. By default it is that of the longest follow-up."""

    @cached_property
    def axes(self) -> list[ShownGroups[Axis]]:
        return [ShownGroups(axis, self.cells) for axis in self.analysis.axes]

    @property
    def anova(self) -> pd.DataFrame:
        return self._without_sex(self.analysis.trajectories.anova, "term")

    @property
    def horizon(self) -> int:
        steps = self.analysis.survival.curves
        return self.years or (int(np.ceil(steps["years"].max())) if len(steps) else 0)

    @cached_property
    def curves(self) -> dict[int, pd.DataFrame]:
        return self.cells.curves(self.analysis.survival.curves, self.horizon)

    @cached_property
    def survival_tests(self) -> pd.DataFrame:
        """Hazard ratios are coarsened, and also given as `log_hazard_ratio` with its `standard_error`."""
        survival, profiles = self.analysis.survival, self.analysis.profiles
        tests = self.cells.survival_tests(survival.tests, profiles, self.curves)
        if "hazard_ratio" not in tests:
            return tests
        deaths, pairs = profiles.set_index("subtype")["n_deaths"], tests[tests["test"] == "cox-pair"]
        ratios = [
            self.cells.log_ratio(
                np.log(pair.hazard_ratio),
                np.log(pair.upper / pair.hazard_ratio) / Z_95,
                min(deaths[pair.subtype], deaths[pair.versus]),
            )
            for pair in pairs.itertuples()
        ]
        tests = tests.join(pd.DataFrame(ratios, pairs.index, ["log_hazard_ratio", "standard_error"], dtype=float))
        return with_interval(tests, "log_hazard_ratio", "hazard_ratio")


def with_interval(rows: pd.DataFrame, log_ratio: str, ratio: str) -> pd.DataFrame:
    estimate, margin = rows[log_ratio], Z_95 * rows["standard_error"]
    return rows.assign(**{ratio: np.exp(estimate)}, lower=np.exp(estimate - margin), upper=np.exp(estimate + margin))
