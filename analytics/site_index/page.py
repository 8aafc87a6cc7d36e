"""The index page. It holds no person's id, and links a chart review only by its folder."""

from datetime import UTC, datetime
from urllib.parse import quote

from phevec.analytics.pages.page import render
from phevec.analytics.site_index.state import IndexState, Report
from phevec.warehouse.out_of_date import describe, entry_vectors_notice, out_of_date
from phevec.warehouse.reviews import FRONT_PAGE, ReviewFolder
from phevec.warehouse.store import Warehouse

_SECTIONS = {
    "Studies": ("study-",),
    "Evaluations": ("onset-", "phenotyping-", "outcomes-", "state-"),
    "Similarity": ("similarity-",),
    "Subtypes": ("subtypes-",),
    "Matched controls": ("balance-",),
    "Validation across sites": ("validation-", "leave-out-"),
    "Other pages": ("",),
}
"""Each heading, with how the names of its pages start."""
_MOST_YEARS = 100
"""Over a longer span, as where a placeholder date lies centuries away, years without people get no bar."""


def index_page(warehouse: Warehouse, state: IndexState, min_cell_size: int) -> str:
    manifest, build = warehouse.manifest, warehouse.build
    pages = sorted((one for one in state.reports if one.path.endswith(".html")), key=lambda one: -one.modified)
    sections = {heading: [page for page in pages if _section(page) == heading] for heading in _SECTIONS}
    sources = state.coverage.sources if state.coverage else ()
    years = sorted({year for source in sources for year in source.people_by_year})
    return render(
        "site_index/page.html",
        title="This site's reports and data",
        synthetic=build.synthetic,
        external=[one.model_id for one in manifest.stored_external],
        min_cell_size=min_cell_size,
        manifest=manifest,
        build=build,
        coverage=state.coverage,
        years=range(years[0], years[-1] + 1) if years and years[-1] - years[0] < _MOST_YEARS else years,
        sections={heading: own for heading, own in sections.items() if own},
        files=[one for one in state.reports if not one.path.endswith(".html")],
        outdated=[page for page in pages if page.build_id not in (None, build.build_id) and page.data != manifest.data],
        reviews=[ReviewFolder(warehouse.reviews / name) for name in reversed(state.reviews)],
        review_link=lambda review: f"../{warehouse.reviews.name}/{review.location.name}/{FRONT_PAGE}",
        stale=out_of_date(manifest),
        entries_notice=entry_vectors_notice(manifest),
        served=[result for result in manifest.results if result.is_scheduled and manifest.is_current(result)],
        describe=describe,
        link=lambda report: f"./{quote(report.path)}",
        written=lambda report: _time(datetime.fromtimestamp(report.modified, UTC)),
        started=lambda job_id: _time(datetime.fromisoformat(job_id.partition("-")[0])),
    )


def _section(page: Report) -> str:
    return next(heading for heading, starts in _SECTIONS.items() if page.path.startswith(starts))


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
