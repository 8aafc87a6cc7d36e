"""Set sites' results side by side, and pool each figure that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.tasks.catalogue import form_named
from phevec.analytics.multisite.pooling.random_effects import Pooled, pool, pool_shares
from phevec.analytics.multisite.results import tables
from phevec.analytics.multisite.results.site_result import Row, SiteResult, frame_of
from phevec.errors import InputError
from phevec.warehouse.table import Table

_SHARES = ("auroc", "concordance", "value")
_MEANS = ("auroc", "gain_over_counts", "gain_over_demographics", "calibration_slope", "calibration_intercept")


@dataclass(frozen=True)
class MetaAnalysis:
    """The results of one kit. A site that trained the model is shown, and never pooled with the external ones."""

    results: Sequence[SiteResult]

    def __post_init__(self) -> None:
        first, *others = (result.about for result in self.results)
        if other := next((about for about in others if about.kit != first.kit), None):
            raise InputError(
                f"The results of {first.site} are of the kit {first.kit}, and those of {other.site} of {other.kit}. "
                "Pool each kit's results apart, or have every site run the same kit."
            )
        names = [result.about.site.casefold() for result in self.results]
        if twice := [result.about.site for result in self.results if names.count(result.about.site.casefold()) > 1]:
            raise InputError(
                f"Two results are of a site called {twice[0]}. Leave the older one out, or if they are of two sites, "
                "change `site` in one result.json."
            )

    @cached_property
    def external(self) -> list[SiteResult]:
        return [result for result in self.results if result.about.is_scored and not result.about.is_internal]

    @property
    def sites(self) -> list[str]:
        return [result.about.site for result in self.external]

    @property
    def studies(self) -> dict[str, str]:
        """Who is in each study that some site ran."""
        return {name: words for result in self.external for name, words in result.about.studies.items()}

    def rows(self, table: Table, *, internal: bool = False) -> pd.DataFrame:
        """Each external site's rows, or those that its kit brought, with the `site`."""
        found = [(result.about.site, result.reference if internal else result) for result in self.external]
        frames = [result[table].assign(site=site) for site, result in found if result and len(result[table])]
        return pd.concat(frames, ignore_index=True) if frames else frame_of(table, ()).assign(site="")

    @cached_property
    def targets(self) -> pd.DataFrame:
        """`prediction`, with the `internal` AUROC of the same probe and target."""
        key = ["site", "task", "target"]
        home = self.rows(tables.PREDICTION, internal=True).query("probe == 'frozen'")
        return self.rows(tables.PREDICTION).merge(
            home[[*key, "auroc"]].rename(columns={"auroc": "internal"}), "left", key
        )

    @cached_property
    def means(self) -> pd.DataFrame:
        """`prediction_means`, with `n_targets`, and the `change` from internal on the targets that have both.

        Sites score different targets, so their means compare less well than their changes do.
        """
        key = ["site", *tables.PREDICTION_MEANS.key]
        targets = self.targets.assign(change=self.targets["auroc"] - self.targets["internal"])
        summary = targets.groupby(key).agg(
            n_targets=("target", "size"), internal=("internal", "mean"), change=("change", "mean")
        )
        home = self.rows(tables.PREDICTION_MEANS, internal=True).query("probe == 'frozen'")
        home = home[["site", "task", "auroc_se"]].rename(columns={"auroc_se": "internal_se"})
        means = self.rows(tables.PREDICTION_MEANS).join(summary, on=key).merge(home, "left", ["site", "task"])
        return means.assign(change_se=means["auroc_se"])

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Every pooled figure: the `table` that it is from, that table's key, the `figure`, and `Pooled`."""
        subtypes, enrichment = (
            self.rows(table).query("partition == 'assigned'") for table in (tables.SUBTYPES, tables.SUBTYPE_ENRICHMENT)
        )
        figures = self.rows(tables.MODEL_FIGURES).rename(columns={"figure": "name"})
        singly = [task for task in self.targets["task"].unique() if not form_named(task).targets_are_phecodes]
        outcomes = self.targets[self.targets["task"].isin(singly)]
        found = [
            *_pool_by(tables.MODEL_FIGURES, figures, ["name"], ["value"]),
            *_pool_by(tables.PREDICTION_MEANS, self.means, tables.PREDICTION_MEANS.key, _MEANS),
            *self._changes(),
            *_pool_by(tables.PREDICTION, self.targets, tables.PREDICTION.key, ["auroc"]),
            *_pool_by(tables.PREDICTION, outcomes, tables.PREDICTION.key, [*_MEANS[1:], "concordance"]),
            *_pool_by(tables.SUBTYPES, subtypes, ["disease", "subtype", "versus"], ["log_hazard_ratio"]),
            *_pool_by(tables.SUBTYPE_ENRICHMENT, enrichment, ["disease", "subtype", "comorbidity"], ["log_odds_ratio"]),
        ]
        keys = ["table", "name", *tables.PREDICTION.key, "disease", "subtype", "versus", "comorbidity", "figure"]
        return pd.DataFrame(found, columns=[*keys, *Pooled._fields]).astype(dict.fromkeys(keys, object))

    def estimate(self, table: Table, figure: str, **key: str) -> Pooled | None:
        return self._index.get((table.name, figure, frozenset(key.items())))

    @cached_property
    def _index(self) -> dict[tuple[str, str, frozenset[tuple[str, str]]], Pooled]:
        index = {}
        for row in self.estimates.to_dict("records"):
            pooled = Pooled(*(row.pop(name) for name in Pooled._fields))
            table, figure = row.pop("table"), row.pop("figure")
            index[table, figure, frozenset(item for item in row.items() if isinstance(item[1], str))] = pooled
        return index

    def _changes(self) -> Iterator[Row]:
        """The internal figure's error is the same at every site, so it is added after pooling."""
        frozen = self.means.query("probe == 'frozen' and people == 'everyone'")
        for row in _pool_by(tables.PREDICTION_MEANS, frozen, tables.PREDICTION_MEANS.key, ["change"]):
            shared = 1.96 * np.nan_to_num(frozen["internal_se"][frozen["task"] == row["task"]].mean())
            value, upper, next_upper = (row[name] for name in ("value", "upper", "next_upper"))
            margin, spread = np.hypot([upper - value, next_upper - value], shared)
            yield row | {
                "lower": value - margin,
                "upper": value + margin,
                "next_lower": value - spread,
                "next_upper": value + spread,
            }


def pool_figure(rows: pd.DataFrame, figure: str) -> Pooled:
    """`rows` are of different sites."""
    combine = pool_shares if figure in _SHARES and rows[figure].dropna().between(0, 1).all() else pool
    return combine(rows[figure].to_numpy(float), rows[f"{figure}_se"].to_numpy(float))


def _pool_by(table: Table, rows: pd.DataFrame, key: Sequence[str], figures: Sequence[str]) -> Iterator[Row]:
    for values, group in rows.groupby(list(key), sort=False):
        for figure in figures:
            if (found := pool_figure(group, figure)).sites:
                yield {"table": table.name, **dict(zip(key, values, strict=True)), "figure": figure, **found._asdict()}
