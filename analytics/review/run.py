"""One run of `phevec review`: gather what is known of the people, and write their folder."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from phevec.analytics.event_kinds import KINDS
from phevec.analytics.pages.page import render
from phevec.analytics.review.chart import Chart, Place, Risk
from phevec.analytics.review.neighbours import neighbours
from phevec.analytics.review.records import PackagedName, Records
from phevec.analytics.review.selection import Request, select
from phevec.analytics.review.worklist import worklist_csv
from phevec.modeling.serving.registry import Registry
from phevec.modeling.settings import MlflowSettings
from phevec.warehouse.out_of_date import out_of_date
from phevec.warehouse.publish import Publication
from phevec.warehouse.reviews import FRONT_PAGE, WORKLIST, ReviewFolder, chart_file, review_folders
from phevec.warehouse.tables.build import CODE_EVENT, PERSON


@dataclass(frozen=True)
class Reviewed:
    page: Path | str
    """The worklist as a page, which links the others. Each is a path, or a URL in an object store."""
    worklist: Path | str
    pages: dict[int, Path | str] = field(repr=False)
    """By person_id."""
    notes: tuple[str, ...]

    def __str__(self) -> str:
        n_people = len(self.pages)
        return "\n".join(
            [
                f"Wrote a review of {n_people:,} {'person' if n_people == 1 else 'people'}. It is patient data.",
                *self.notes,
                f"Open: {self.page if n_people > 1 else next(iter(self.pages.values()))}",
                f"Worklist: {self.worklist}",
            ]
        )


class ChartReview:
    def __init__(self, job: Publication, request: Request, mlflow: MlflowSettings, packaged_name: PackagedName) -> None:
        job.require_unedited([PERSON, CODE_EVENT])
        self._job, self._cohort = job, request.cohort
        self.selection = select(job, request)
        self.records = Records(job.db, self.selection, packaged_name, job.build.last_day)
        self.neighbours = neighbours(job.db, job.warehouse, self.selection.people, packaged_name)
        risks, places = self._findings(mlflow)
        self.charts = [Chart(one, risks[one["person_id"]], places[one["person_id"]]) for one in self.records.people]

    def _findings(self, mlflow: MlflowSettings) -> tuple[dict[int, list[Risk]], dict[int, list[Place]]]:
        """By person. No model is loaded unless one of these people has a result to explain."""
        job, people = self._job, self.selection.people
        risks_of: dict[int, list[Risk]] = defaultdict(list)
        places_of: dict[int, list[Place]] = defaultdict(list)
        served = {result.kind for result in job.manifest.results if job.manifest.is_current(result)}
        if served <= {"vectors"}:
            return risks_of, places_of
        from phevec.analytics.review import findings
        from phevec.analytics.review.drivers import Drivers

        drivers = Drivers(job, Registry(mlflow), self.records.events)
        drivers.explain_risks(risks := list(findings.served_risks(job, people)))
        for risk in risks:
            risks_of[risk.person_id].append(risk)
        if "subtypes" in served:
            drivers.explain_places(places := findings.served_places(job, people))
            for place in places:
                places_of[place.person_id].append(place)
        return risks_of, places_of

    def write(self, min_cell_size: int) -> Reviewed:
        """It takes the place of the cohort's earlier reviews, except those in which somebody has saved notes."""
        job = self._job
        named = {chart.person_id: chart.person["birth_date"] for chart in self.charts}
        if self.neighbours:
            others = self.neighbours.table
            named |= zip(others["neighbour"].to_pylist(), others["birth_date"].to_pylist(), strict=True)
        earlier, folder = review_folders(job.warehouse), ReviewFolder.new(job.warehouse, job.job_id, self._cohort)
        folder.write(named, worklist_csv(self.charts), self._pages(min_cell_size))
        for old in earlier:
            if folder.cohort and old.cohort == folder.cohort and old.is_untouched():
                old.location.remove()
        pages = {chart.person_id: (folder.location / chart.file).for_user for chart in self.charts}
        front, worklist = ((folder.location / name).for_user for name in (FRONT_PAGE, WORKLIST))
        return Reviewed(front, worklist, pages, tuple(self.selection.notes))

    def _pages(self, min_cell_size: int) -> Iterator[tuple[str, str]]:
        job, records = self._job, self.records
        page = partial(
            render,
            synthetic=job.build.synthetic,
            external=sorted({place.model_id for chart in self.charts for place in chart.places if place.is_external}),
            min_cell_size=min_cell_size,
            build=job.build,
            written=job.started,
            selection=self.selection,
            charts=self.charts,
            stale={one.result.kind for one in out_of_date(job.manifest) if one.commands},
            served_model=job.manifest.served_model,
            chart_file=chart_file,
        )
        for chart in self.charts:
            person_id = chart.person_id
            content: dict[str, Any] = {
                "chart": chart,
                "entries": records.entries[person_id],
                "summary": records.summary[person_id],
                "neighbours": self.neighbours[person_id] if self.neighbours else None,
            }
            title = f"Person {person_id}"
            yield chart.file, page("review/chart.html", title=title, names=records.names, kinds=KINDS, **content)
        yield FRONT_PAGE, page("review/worklist.html", title="Chart review", worklist=WORKLIST)
