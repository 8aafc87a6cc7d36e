"""One disease's part of the explorer."""

import gzip
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from io import BytesIO
from pathlib import Path

from phevec.analytics.disclosure import RULES_VERSION, Disclosure
from phevec.analytics.pages.page import fragment
from phevec.analytics.pages.plots import Plot
from phevec.analytics.subtypes import frozen
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.explorer import comorbidity, outcome, structure
from phevec.analytics.subtypes.explorer.division import Division, divisions_of
from phevec.analytics.subtypes.explorer.maps import TSNE_CASES, Maps
from phevec.analytics.subtypes.labels import UNMARKED
from phevec.analytics.subtypes.shown import OLDEST, ShownAnalysis
from phevec.analytics.subtypes.survival import TOO_FEW_DEATHS
from phevec.analytics.subtypes.verdict import ARTEFACTS
from phevec.errors import SettingsError

_FIGURES = r"(axis\d+-)?(choice|stability|map|tsne|onset-age|enrichment|survival|anova|pca|before|gained|outcome-.+)"
_RULES_MARK = f"<!-- disclosure rules {RULES_VERSION} -->\n".encode()


@dataclass(frozen=True)
class Provenance:
    """Where an analysis comes from. The fields up to `n_assigned` are columns of `subtype_result`."""

    analysis_id: str
    model_id: str
    build_id: str
    analysed_at: datetime
    fitted_by: str
    n_cases: int
    n_assigned: int
    min_cell_size: int
    synthetic: bool
    years_accumulate: bool
    external_dates: str | None = None
    """How old imported vectors were at the landmark. None for a model that encodes."""

    @property
    def external_notes(self) -> list[str]:
        if self.external_dates is None:
            return []
        lacking = Disclosure(self.min_cell_size).span(self.n_cases - self.n_assigned)
        left_out = f"{lacking} cases have no vector, or no coded event by its date, and so no subtype."
        return list(filter(None, [left_out * (self.n_assigned < self.n_cases), self.external_dates]))


def section(analysis: Analysis, provenance: Provenance, folder: Path | None = None) -> bytes:
    """Gzipped HTML. Each figure is also saved in `folder`, if there is one. Without its cases it has no maps."""
    shown = ShownAnalysis(analysis, Disclosure(provenance.min_cell_size))
    whole, *axes = divisions_of(shown)
    is_described = sum(shown.sizes) >= analysis.settings.min_cases and not shown.profiles.empty
    # Strata lead, since they exist only where the clusters cannot be relied on.
    divisions = [*axes, whole] if whole.is_divided or not axes else axes
    plots = [structure.bic(analysis, whole.subject), structure.stability(analysis, whole.subject)]
    risks, colourings = {}, {}
    if is_described:
        plots += _plots(shown, whole, divisions)
        risks = {one.id: [outcome.risks(one, own) for own in one.shown.outcomes] for one in divisions}
        plots += [plot for own in risks.values() for plot in own]
    if is_described and len(analysis.cases):
        subject = whole.subject + ", strata are cuts through a continuum" * bool(axes)
        maps = Maps(shown, [one for one in divisions if one.is_divided], subject)
        plots, colourings = [*plots, *maps.plots()], maps.colourings
    figures = {plot.name: plot for plot in plots if plot}
    if folder:
        _save(figures.values(), folder, analysis, next(iter(colourings), None), provenance)
    html = fragment(
        "subtypes/explorer/section.html",
        min_cell_size=provenance.min_cell_size,
        analysis=analysis,
        provenance=provenance,
        shown=shown,
        is_described=is_described,
        whole=whole,
        divisions=divisions,
        figures=figures,
        risks=risks,
        colourings=colourings,
        no_survival=(analysis.survival.note if analysis.survival.curves.empty else None) or TOO_FEW_DEATHS,
        comorbidity=comorbidity,
        outcome=outcome,
        artefacts=ARTEFACTS,
        unmarked=UNMARKED,
        tsne_cases=TSNE_CASES,
        oldest=OLDEST,
    )
    return gzip.compress(_RULES_MARK + html.encode(), mtime=0)


def figure_folder(place: str | Path) -> Path:
    folder = Path(place).expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"Figures cannot be saved in {folder}: {error.strerror}. Name another folder.") from None
    return folder


def follows_current_rules(stored: bytes) -> bool:
    """Whether a stored section was drawn under today's rules of disclosure."""
    with gzip.open(BytesIO(stored)) as html:
        return html.readline() == _RULES_MARK


def _plots(shown: ShownAnalysis, whole: Division, divisions: list[Division]) -> list[Plot | None]:
    return [
        *(draw(one) for one in divisions for draw in (structure.onset_age, comorbidity.volcano)),
        outcome.survival(shown, whole),
        outcome.anova(shown, whole.subject),
        *(comorbidity.commonest(shown, whole, period) for period in ("before", "gained")),
    ]


def _save(
    plots: Iterable[Plot], folder: Path, analysis: Analysis, colouring: str | None, provenance: Provenance
) -> None:
    from phevec.analytics.pages.plot_files import save

    stem = frozen.file_name(analysis.disease.phecode).removesuffix(".json").replace("=3A", "-")
    # A figure that this analysis lacks must not survive from an earlier one.
    for file in folder.iterdir():
        if re.fullmatch(rf"{re.escape(stem)}-{_FIGURES}\.(svg|png)", file.name):
            file.unlink()
    marks = ", synthetic data" * provenance.synthetic + ", imported vectors" * (provenance.external_dates is not None)
    for plot in plots:
        marked = replace(plot, subject=plot.subject + marks)
        save(marked, folder / f"{stem}-{plot.name}", colouring)
