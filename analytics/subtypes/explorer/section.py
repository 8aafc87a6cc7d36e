"""One disease's part of the explorer."""

import gzip
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from phevec.analytics.disclosure import RULES_VERSION, Disclosure
from phevec.analytics.pages.charts import MUTED, chart
from phevec.analytics.pages.page import MISSING, fragment
from phevec.analytics.subtypes import frozen
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.enrichment import ALPHA
from phevec.analytics.subtypes.explorer import comorbidity, outcome, structure
from phevec.analytics.subtypes.shown import ShownAnalysis, with_interval
from phevec.analytics.subtypes.survival import TOO_FEW_DEATHS
from phevec.analytics.subtypes.verdict import ARTEFACTS
from phevec.errors import SettingsError

_FIGURES = ("choice", "tsne", "onset-age", "enrichment", "survival", "anova", "pca", "before", "gained")
_TABLE_ROWS = 10
_RULES_MARK = f"<!-- disclosure rules {RULES_VERSION} -->\n".encode()
_WIDE, _HALF = 10.0, 4.85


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


@dataclass(frozen=True)
class _Panel:
    name: str
    description: str
    draw: Callable[[Figure, ShownAnalysis], None]
    width: float
    height: float
    needs_key: bool = True


def section(analysis: Analysis, provenance: Provenance, folder: Path | None = None) -> bytes:
    """Gzipped HTML. Each figure is also saved in `folder`, if there is one."""
    shown = ShownAnalysis(analysis, Disclosure(provenance.min_cell_size))
    stem = frozen.file_name(analysis.disease.phecode).removesuffix(".json").replace("=3A", "-")
    if folder:
        # A figure that this analysis lacks must not survive from an earlier one.
        for file in (f"{stem}-{name}.{suffix}" for name in _FIGURES for suffix in ("svg", "png")):
            (folder / file).unlink(missing_ok=True)
    figures = {}
    for panel in _panels(shown):
        with chart(f"{panel.description}: {analysis.disease.name}", panel.width, panel.height) as drawn:
            panel.draw(drawn.figure, shown)
            figures[panel.name] = _compact(drawn.svg())
            if folder:
                _save(drawn.figure, shown, panel, provenance.synthetic, folder / f"{stem}-{panel.name}")
    html = fragment(
        "subtypes/explorer/section.html",
        min_cell_size=provenance.min_cell_size,
        analysis=analysis,
        provenance=provenance,
        shown=shown,
        no_survival=(analysis.survival.note if analysis.survival.curves.empty else None) or TOO_FEW_DEATHS,
        n_followed=np.bincount(analysis.subtype[analysis.trajectories.followed]).tolist(),
        figures=figures,
        top=_top_enrichments(shown),
        factors=outcome.FACTORS,
        artefacts=ARTEFACTS,
        map_cases=structure.MAP_CASES,
        oldest=structure.OLDEST,
        colour_of=structure.colour_of,
        p=p_value,
        ratio=ratio,
        at_least=at_least,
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


def _panels(shown: ShownAnalysis) -> Iterator[_Panel]:
    analysis = shown.analysis
    if analysis.evidence.bic:
        yield _Panel("choice", "BIC and stability", structure.draw_choice, _WIDE, 2.9, needs_key=False)
    if len(analysis.cases) < analysis.settings.min_cases or shown.profiles.empty:
        return
    if len(dots := structure.map_of(shown)):
        yield _Panel("tsne", "t-SNE by subtype", partial(structure.draw_map, dots), _HALF, 3.7)
    yield _Panel("onset-age", "Age at onset by subtype", structure.draw_onset_age, _HALF, 3.7)
    if len(tests := shown.enriched):
        height = 1.0 + 1.6 * tests["subtype"].nunique()
        yield _Panel(
            "enrichment", "Enriched comorbidities", comorbidity.draw_enrichment, _WIDE, height, needs_key=False
        )
    if curves := shown.curves:
        yield _Panel("survival", "Kaplan-Meier curves", outcome.draw_survival, _WIDE, 4.0 + 0.2 * len(curves))
    if len(shown.anova):
        yield _Panel("anova", "ANOVA of the later vectors", outcome.draw_anova, _HALF, 3.5, needs_key=False)
    if len(dots := outcome.components_of(shown)):
        yield _Panel("pca", "PCA of the later vectors", partial(outcome.draw_components, dots), _HALF, 3.5)
    for period, title in (("before", "Commonest phecodes by onset"), ("gained", "Phecodes gained after onset")):
        if len(rows := comorbidity.commonest(shown, period)):
            height = 1.0 + 0.2 * rows["line"].nunique()
            yield _Panel(period, title, partial(comorbidity.draw_commonest, rows, title), _HALF, height)


def _compact(svg: Markup) -> Markup:
    """Coordinates to a tenth of a point, which halves the page."""
    return Markup(
        re.sub(r' (?:d|x|y|transform)="[^"<>]*"(?=[^<>]*>)', lambda found: re.sub(r"(\.\d)\d+", r"\1", found[0]), svg)
    )


def _save(figure: Figure, shown: ShownAnalysis, panel: _Panel, synthetic: bool, stem: Path) -> None:
    """A file has no page around it, so it carries its own key and warnings."""
    analysis = shown.analysis
    heading = [f"{analysis.disease.name} ({analysis.disease.phecode})"]
    heading += [f"verdict: {analysis.verdict.outcome}"] * analysis.verdict.flagged + ["synthetic data"] * synthetic
    subtypes = shown.profiles["subtype"] if panel.needs_key else []
    key = [Patch(color=structure.colour_of(subtype), label=shown.title(subtype)) for subtype in subtypes]
    figure.set_figheight(figure.get_figheight() + 0.3 + 0.17 * len(key))
    legend = figure.legend(
        handles=key, loc="outside lower left", fontsize=8, title=", ".join(heading), alignment="left"
    )
    legend.get_title().set(color=MUTED, size=8)
    figure.savefig(f"{stem}.svg", bbox_inches="tight", metadata={"Date": None})
    figure.savefig(f"{stem}.png", bbox_inches="tight", dpi=300)


def _top_enrichments(shown: ShownAnalysis) -> pd.DataFrame:
    if shown.typical.empty:
        return shown.typical
    top = shown.typical.groupby("subtype").head(_TABLE_ROWS)
    return with_interval(top, "log_odds_ratio", "odds_ratio").assign(strict=top["p_bonferroni"] < ALPHA)


def p_value(value: float) -> str:
    if pd.isna(value):
        return MISSING
    return "<0.0001" if value < 0.0001 else f"{value:.2g}"


def at_least(value: float) -> str:
    """A lower bound, cut down to one significant figure."""
    power = 10 ** math.floor(math.log10(value))
    return f">{power * math.floor(value / power):,}"


def ratio(value: float) -> str:
    """Two significant figures, without an exponent."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else "<0.001" if rounded < 0.001 else f"{rounded:#.2g}"
