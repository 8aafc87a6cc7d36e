"""Similarity's figures, for the terminal and as a page."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from tabulate import tabulate

from phevec.analytics.evaluation.comparison.compare import Contender
from phevec.analytics.evaluation.external import difference_notes
from phevec.analytics.evaluation.report.summary import with_interval
from phevec.analytics.evaluation.similarity.comparison import Similarity
from phevec.analytics.evaluation.similarity.deaths import DEATH
from phevec.analytics.evaluation.similarity.diseases import MIN_PEOPLE
from phevec.analytics.evaluation.similarity.measures import NEIGHBOURS, NEIGHBOURS_FOR_DEATH
from phevec.analytics.evaluation.tasks.study import Target
from phevec.analytics.pages.page import render
from phevec.warehouse.external import caveat
from phevec.warehouse.manifest import Build

TF_IDF = "tf-idf"


class SimilarityFindings:
    def __init__(
        self, similarity: Similarity, contenders: Sequence[Contender], figures: pd.DataFrame, notes: Sequence[str] = ()
    ) -> None:
        """TF-IDF is the last of `contenders`."""
        self.similarity, self.study, self.contenders = similarity, similarity.study, contenders
        self.external = [one.model_id for one in contenders if one.is_external]
        shown = figures[figures["name"] != "prevalence"].fillna({"level": "", "against": ""})
        self._rows = {(row.model_id, row.target, row.level, row.against): row for row in shown.itertuples()}
        self.differences, self.notes = list(difference_notes(contenders[:-1], self._gains)), notes

    def _gains(self, one: Contender, other: Contender) -> dict[str, Any]:
        return {
            self.similarity.name_of(target): self._rows[one.model_id, target.id, "", other.yardstick]
            for target in self.study.labels.targets
        }

    def get(self, one: Contender, target: Target, category: str = "") -> Any:
        return self._rows.get((one.model_id, target.id, category, ""))

    def gain(self, one: Contender, target: Target) -> Any:
        return self._rows.get((one.model_id, target.id, "", TF_IDF))

    def chance(self, target: Target) -> float:
        return 0.5 if target == DEATH else float(self.similarity.chance[target, None][0])

    def categories(self, target: Target) -> list[str]:
        return [category for own, category in self.similarity.counts if own == target and category]

    def summary(self, synthetic: bool) -> str:
        rows = [
            [
                "" if place else self.similarity.name_of(target),
                one.model_id,
                with_interval(self.get(one, target), ".3f"),
                with_interval(self.gain(one, target), "+.3f"),
                "" if place else f"{self.chance(target):.3f}",
            ]
            for target in self.study.labels.targets
            for place, one in enumerate(self.contenders)
        ]
        headers = ["measure", "model", "value (95% interval)", f"less {TF_IDF}", "by chance"]
        table = tabulate(rows, headers, tablefmt="plain", disable_numparse=True)
        heading = (
            f"Similarity at {self.study.index_date}{', on synthetic data' if synthetic else ''}: "
            f"the share of a test patient's {NEIGHBOURS} nearest test people who have the patient's disease."
        )
        skipped = [f"Skipped: {target.name}, with {reason}." for target, reason in self.study.labels.skipped.items()]
        notes = [*skipped, *self.differences, *self.notes, caveat(self.external)]
        return "\n".join([heading, *(f"  {line}" for line in table.splitlines()), *filter(None, notes)])

    def page(self, analysis_id: str, build: Build, min_cell_size: int) -> str:
        return render(
            "evaluation/similarity/page.html",
            title="Are a patient's neighbours like the patient?",
            synthetic=build.synthetic,
            external=self.external,
            min_cell_size=min_cell_size,
            findings=self,
            analysis_id=analysis_id,
            build=build,
            neighbours=NEIGHBOURS,
            neighbours_for_death=NEIGHBOURS_FOR_DEATH,
            min_people=MIN_PEOPLE,
        )
