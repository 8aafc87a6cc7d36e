"""The pooled report, with a section for each task and each disease."""

import re
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from markupsafe import Markup

from phevec.analytics.evaluation.tasks.catalogue import TASKS, form_named, is_study
from phevec.analytics.multisite.pooling import plots
from phevec.analytics.multisite.pooling.meta_analysis import MetaAnalysis
from phevec.analytics.multisite.pooling.random_effects import Pooled
from phevec.analytics.multisite.results import tables
from phevec.analytics.multisite.results.site_result import Row
from phevec.analytics.pages.page import render

_TARGETS_PLOTTED = 6
_MARKERS_LISTED = 5


def pooled_report(meta: MetaAnalysis) -> str:
    abouts = [result.about for result in meta.results]
    return render(
        "multisite/pooling/report.html",
        title=f"{abouts[0].model_id} at {len(abouts)} site{'s' * (len(abouts) > 1)}",
        synthetic=any(about.synthetic for about in abouts),
        min_cell_size=min(about.min_cell_size for about in abouts),
        meta=meta,
        tasks=tasks_of(meta),
        diseases=diseases_of(meta),
        figures=_model_figures(meta),
        tables=tables,
        exp=np.exp,
    )


def tasks_of(meta: MetaAnalysis) -> list["TaskSection"]:
    """A hidden form comes before its task, since it is the harder test."""
    names = (form.name for task in TASKS for form in reversed(task.forms))
    scored = {*meta.means["task"], *meta.targets["task"]}
    return [TaskSection(meta, name) for name in dict.fromkeys([*meta.studies, *names]) if name in scored]


def diseases_of(meta: MetaAnalysis) -> list["DiseaseSection"]:
    return [DiseaseSection(meta, disease) for disease in meta.rows(tables.SUBTYPES)["disease"].unique()]


@dataclass(frozen=True)
class TaskSection:
    meta: MetaAnalysis
    task: str

    @property
    def title(self) -> str:
        form = form_named(self.task)
        return form.title if self.is_study else form.heading

    @property
    def is_study(self) -> bool:
        return is_study(self.task)

    @property
    def is_by_outcome(self) -> bool:
        """Outcomes are unrelated, so no mean over them is shown."""
        return not form_named(self.task).targets_are_phecodes

    @cached_property
    def lead(self) -> tuple[str, str]:
        """The people and the probe of the headline figures: refitted ones where the kit has none for the task."""
        is_frozen = any(len(self._chosen(rows, "everyone", "frozen")) for rows in (self.meta.means, self.meta.targets))
        return ("everyone", "frozen") if is_frozen else ("test", "refitted")

    def by_site(self, people: str, probe: str) -> pd.DataFrame:
        return self._chosen(self.meta.means, people, probe)

    def mean(self, people: str, probe: str, figure: str = "auroc") -> Pooled | None:
        return self.meta.estimate(tables.PREDICTION_MEANS, figure, task=self.task, people=people, probe=probe)

    def pooled(self, target: str, people: str, probe: str, figure: str = "auroc") -> Pooled | None:
        return self.meta.estimate(tables.PREDICTION, figure, task=self.task, people=people, probe=probe, target=target)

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
        return plots.forest(f"{self.title}: each site, and all", self.meta.sites, panels) if panels else Markup()

    @cached_property
    def targets(self) -> pd.DataFrame:
        """Each target's pooled AUROC, the most precisely estimated first, or for a study by outcome and horizon."""
        facts = self._target_rows.groupby("target").agg(
            target_name=("target_name", "first"), internal=("internal", "mean"), error=("auroc_se", "mean")
        )
        found = self._chosen(self.meta.estimates.query("table == 'prediction' and figure == 'auroc'"), *self.lead)
        found = found.join(facts, on="target")
        return _by_target(found) if self.is_study else found.sort_values(["sites", "error"], ascending=[False, True])

    def target_forest(self) -> Markup:
        rows = self._target_rows
        panels = [
            plots.Panel(
                row["target_name"], rows[rows["target"] == row["target"]], "auroc", Pooled(*row[list(Pooled._fields)])
            )
            for _, row in self.targets.iloc[: None if self.is_by_outcome else _TARGETS_PLOTTED].iterrows()
        ]
        return plots.forest(f"{self.title}: the best known targets", self.meta.sites, panels) if panels else Markup()

    def target_results(self) -> pd.DataFrame:
        """Every site's rows, target by target."""
        rows = self.meta.targets
        return _by_target(rows[rows["task"] == self.task])

    def scatter(self) -> Markup:
        both = self.targets.dropna(subset="internal")
        return plots.internal_against_external(both) if len(both) else Markup()

    @property
    def _target_rows(self) -> pd.DataFrame:
        return self._chosen(self.meta.targets, *self.lead)

    def _chosen(self, rows: pd.DataFrame, people: str, probe: str) -> pd.DataFrame:
        return rows[(rows["task"] == self.task) & (rows["people"] == people) & (rows["probe"] == probe)]


@dataclass(frozen=True)
class DiseaseSection:
    meta: MetaAnalysis
    disease: str

    @cached_property
    def assigned(self) -> pd.DataFrame:
        return self._own(self.meta.rows(tables.SUBTYPES))

    @property
    def name(self) -> str:
        return f"{self.disease.removeprefix('PHECODE:')} {''.join(self.assigned['disease_name'][:1])}"

    @cached_property
    def subtypes(self) -> list[Row]:
        home = self._own(self.meta.rows(tables.SUBTYPES, internal=True)).drop_duplicates("subtype")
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
                    "hazard": self.meta.estimate(tables.SUBTYPES, "log_hazard_ratio", **key, versus=versus),
                    "markers": self._markers(subtype),
                }
            )
        return found

    def survival(self) -> Markup:
        home = self._own(self.meta.rows(tables.SUBTYPE_SURVIVAL, internal=True))
        home = home.drop_duplicates(["subtype", "years"]).assign(site="Internal")
        parts = [part for part in (home, self._own(self.meta.rows(tables.SUBTYPE_SURVIVAL))) if len(part)]
        return plots.survival(self.name, pd.concat(parts)) if parts else Markup()

    def _markers(self, subtype: str) -> list[Row]:
        """The comorbidities that most sites find enriched."""
        rows = self._own(self.meta.rows(tables.SUBTYPE_ENRICHMENT)).query("subtype == @subtype")
        enriched = rows[rows["direction"] == "enriched"].groupby(["comorbidity", "comorbidity_name"])
        ranked = enriched.agg(sites=("site", "size"), strength=("log_odds_ratio", "mean")).reset_index()
        # A missing odds ratio ranks first: it was withheld because few cases of other subtypes have the comorbidity.
        ranked = ranked.sort_values(["sites", "strength"], ascending=False, na_position="first").head(_MARKERS_LISTED)
        odds = partial(self.meta.estimate, tables.SUBTYPE_ENRICHMENT, "log_odds_ratio", disease=self.disease)
        markers = ranked.to_dict("records")
        return [row | {"odds": odds(subtype=subtype, comorbidity=row["comorbidity"])} for row in markers]

    def _own(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[(rows["disease"] == self.disease) & (rows["partition"] == "assigned")]


def _by_target(rows: pd.DataFrame) -> pd.DataFrame:
    """A study's horizons are in order of days."""
    padded = rows["target"].map(lambda target: re.sub(r"(?<=@)\d+$", lambda days: days[0].zfill(6), target))
    return rows.iloc[np.argsort(padded.to_numpy(), kind="stable")]


def _model_figures(meta: MetaAnalysis) -> list[Row]:
    internal = meta.rows(tables.MODEL_FIGURES, internal=True).groupby("figure")["value"].mean()
    return [
        {
            "name": name,
            "internal": internal.get(name),
            "sites": dict(zip(rows["site"], rows["value"], strict=True)),
            "pooled": meta.estimate(tables.MODEL_FIGURES, "value", name=name),
        }
        for name, rows in meta.rows(tables.MODEL_FIGURES).groupby("figure", sort=False)
    ]
