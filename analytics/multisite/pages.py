"""The two pages: a site's listing of what leaves it, and the pooled report."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from markupsafe import Markup

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.multisite import plots, replication, tables
from phevec.analytics.multisite.pooling import Network
from phevec.analytics.multisite.random_effects import Pooled
from phevec.analytics.multisite.result import About, Result, Row
from phevec.analytics.pages.page import render

TASK_TITLES = {
    "onset": "Next year's new diagnoses",
    "phenotyping-hidden": "Who has a disease, with its codes hidden",
    "phenotyping": "Who has a disease, with its codes in sight",
    "outcomes": "Next year's outcomes",
}
_TARGETS_PLOTTED = 6
_MARKERS_LISTED = 5


def listing(result: Result, code_names: Mapping[str, str | None]) -> str:
    about = result.about
    return render(
        "multisite/listing.html",
        title=f"What leaves {about.site}",
        synthetic=about.synthetic,
        min_cell_size=about.min_cell_size,
        result=result,
        code_names=code_names,
        facts=[
            (name, value, About.model_fields[name].description) for name, value in about.model_dump(mode="json").items()
        ],
        unit=Disclosure(about.min_cell_size).unit,
    )


def pooled_report(network: Network) -> str:
    abouts = [result.about for result in network.results]
    return render(
        "multisite/pooled.html",
        title=f"{abouts[0].model_id} at {len(abouts)} site{'s' * (len(abouts) > 1)}",
        synthetic=any(about.synthetic for about in abouts),
        min_cell_size=min(about.min_cell_size for about in abouts),
        network=network,
        sites=[result.about.site for result in network.external],
        tasks=tasks_of(network),
        diseases=diseases_of(network),
        figures=_model_figures(network),
        tables=tables,
        limits=replication,
        exp=np.exp,
    )


def tasks_of(network: Network) -> list["TaskSection"]:
    return [TaskSection(network, task) for task in TASK_TITLES if (network.means["task"] == task).any()]


def diseases_of(network: Network) -> list["DiseaseSection"]:
    return [DiseaseSection(network, disease) for disease in network.rows(tables.SUBTYPES)["disease"].unique()]


@dataclass(frozen=True)
class TaskSection:
    network: Network
    task: str

    @property
    def title(self) -> str:
        return TASK_TITLES[self.task]

    @property
    def is_by_outcome(self) -> bool:
        """Outcomes are unrelated, so no mean over them is shown."""
        return self.task == "outcomes"

    @cached_property
    def lead(self) -> tuple[str, str]:
        """The people and the probe that the section is about. A kit may have no probes for the task."""
        return ("everyone", "frozen") if len(self.by_site("everyone", "frozen")) else ("test", "refitted")

    def by_site(self, people: str, probe: str) -> pd.DataFrame:
        return self._chosen(self.network.means, people, probe)

    def mean(self, people: str, probe: str, figure: str = "auroc") -> Pooled | None:
        return self.network.estimate(tables.PREDICTION_MEANS, figure, task=self.task, people=people, probe=probe)

    def forest(self) -> Markup:
        wanted = {
            "Mean AUROC": (*self.lead, "auroc"),
            "Change from internal": (*self.lead, "change"),
            "Gain over local counts": ("test", self.lead[1], "gain_over_counts"),
        }
        panels = [
            plots.Panel(title, self.by_site(people, probe), figure, summary)
            for title, (people, probe, figure) in wanted.items()
            if (summary := self.mean(people, probe, figure))
        ]
        return plots.forest(f"{self.title}: each site, and all", self._sites, panels) if panels else Markup()

    @cached_property
    def targets(self) -> pd.DataFrame:
        """Each target's pooled AUROC, the best known first."""
        facts = self._target_rows.groupby("target").agg(
            target_name=("target_name", "first"), internal=("internal", "mean"), error=("auroc_se", "mean")
        )
        found = self._chosen(self.network.estimates.query("table == 'prediction'"), *self.lead)
        return found.join(facts, on="target").sort_values(["sites", "error"], ascending=[False, True])

    def target_forest(self) -> Markup:
        rows = self._target_rows
        panels = [
            plots.Panel(
                row["target_name"], rows[rows["target"] == row["target"]], "auroc", Pooled(*row[list(Pooled._fields)])
            )
            for _, row in self.targets.iloc[: None if self.is_by_outcome else _TARGETS_PLOTTED].iterrows()
        ]
        return plots.forest(f"{self.title}: the best known targets", self._sites, panels) if panels else Markup()

    def target_results(self) -> pd.DataFrame:
        """Every site's rows, target by target."""
        rows = self.network.targets
        return rows[rows["task"] == self.task].sort_values("target", kind="stable")

    def scatter(self) -> Markup:
        both = self.targets.dropna(subset="internal")
        return plots.internal_against_external(both) if len(both) else Markup()

    @property
    def _target_rows(self) -> pd.DataFrame:
        return self._chosen(self.network.targets, *self.lead)

    def _chosen(self, rows: pd.DataFrame, people: str, probe: str) -> pd.DataFrame:
        return rows[(rows["task"] == self.task) & (rows["people"] == people) & (rows["probe"] == probe)]

    @property
    def _sites(self) -> list[str]:
        return [result.about.site for result in self.network.external]


@dataclass(frozen=True)
class DiseaseSection:
    network: Network
    disease: str

    @cached_property
    def assigned(self) -> pd.DataFrame:
        return self._own(self.network.rows(tables.SUBTYPES))

    @property
    def name(self) -> str:
        return f"{self.disease.removeprefix('PHECODE:')} {''.join(self.assigned['disease_name'][:1])}"

    @cached_property
    def subtypes(self) -> list[Row]:
        home = self._own(self.network.rows(tables.SUBTYPES, internal=True)).drop_duplicates("subtype")
        found = []
        for subtype, rows in self.assigned.groupby("subtype"):
            judged = rows["replicates"][rows["replicates"].isin(("yes", "no"))]
            internal = next(iter(home[home["subtype"] == subtype].to_dict("records")), None)
            versus = (internal and internal["versus"]) or rows["versus"].max()
            key = {"disease": self.disease, "subtype": subtype}
            found.append(
                {
                    "subtype": subtype,
                    "label": rows["label"].iloc[0],
                    "internal": internal,
                    "sites": rows.set_index("site").to_dict("index"),
                    "replicated": int((judged == "yes").sum()),
                    "judged": len(judged),
                    "versus": versus,
                    "hazard": self.network.estimate(tables.SUBTYPES, "log_hazard_ratio", **key, versus=versus),
                    "markers": self._markers(subtype),
                }
            )
        return found

    def survival(self) -> Markup:
        home = self._own(self.network.rows(tables.SUBTYPE_SURVIVAL, internal=True))
        home = home.drop_duplicates(["subtype", "years"]).assign(site="Internal")
        parts = [part for part in (home, self._own(self.network.rows(tables.SUBTYPE_SURVIVAL))) if len(part)]
        return plots.survival(self.name, pd.concat(parts)) if parts else Markup()

    def _markers(self, subtype: str) -> list[Row]:
        """The comorbidities that most sites find enriched."""
        rows = self._own(self.network.rows(tables.SUBTYPE_ENRICHMENT)).query("subtype == @subtype")
        enriched = rows[rows["direction"] == "enriched"].groupby(["comorbidity", "comorbidity_name"])
        ranked = enriched.agg(sites=("site", "size"), strength=("log_odds_ratio", "mean")).reset_index()
        # One without a figure is so typical that next to nobody else has it.
        ranked = ranked.sort_values(["sites", "strength"], ascending=False, na_position="first").head(_MARKERS_LISTED)
        key = {"disease": self.disease, "subtype": subtype}
        return [
            row
            | {
                "odds": self.network.estimate(
                    tables.SUBTYPE_ENRICHMENT, "log_odds_ratio", **key, comorbidity=row["comorbidity"]
                )
            }
            for row in ranked.to_dict("records")
        ]

    def _own(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows["disease"] == self.disease) & (rows["partition"] == "assigned")]


def _model_figures(network: Network) -> list[Row]:
    internal = network.rows(tables.MODEL_FIGURES, internal=True).groupby("figure")["value"].mean()
    return [
        {
            "name": name,
            "internal": internal.get(name),
            "sites": dict(zip(rows["site"], rows["value"], strict=True)),
            "pooled": network.estimate(tables.MODEL_FIGURES, "value", name=name),
        }
        for name, rows in network.rows(tables.MODEL_FIGURES).groupby("figure", sort=False)
    ]
