"""The page of a cohort of matched controls: a Love plot and the balance table."""

import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from markupsafe import Markup

from phevec.analytics.cohorts.balance import THRESHOLD, Balance, Covariate
from phevec.analytics.cohorts.stored import CohortDefinition
from phevec.analytics.pages.charts import MUTED, RULE, chart, colour
from phevec.analytics.pages.page import render
from phevec.warehouse.manifest import Build

_INCHES_PER_ROW, _NAME_WIDTH = 0.17, 52


def love_plot(balance: Balance, cohort_id: int) -> Markup | None:
    if not balance.covariates:
        return None
    rows: dict[int, Covariate] = {}
    headings, place = {}, 0
    for section, own in groupby(balance.covariates, key=lambda one: one.section):
        headings[place] = section
        rows |= dict(enumerate(own, place + 1))
        place = max(rows) + 2
    height = 1.3 + _INCHES_PER_ROW * place
    with chart(f"Standardised differences of cohort {cohort_id} from its cases", 9, height) as drawn:
        # A layout engine would measure each name several times over, which takes seconds.
        drawn.figure.set_layout_engine("none")
        axes = drawn.figure.add_axes((0.38, 0.55 / height, 0.6, 1 - 1.3 / height))
        before, after = ([getattr(one, when) for one in rows.values()] for when in ("before", "after"))
        axes.axvspan(-THRESHOLD, THRESHOLD, color="#edf0f3", zorder=0)
        axes.axvline(0, color=MUTED, linewidth=0.6)
        axes.hlines(list(rows), before, after, color=RULE, linewidth=1.2)
        axes.scatter(
            before, list(rows), 22, facecolors="white", edgecolors=colour(1), label="Before matching", zorder=3
        )
        axes.scatter(after, list(rows), 18, color=colour(0), label="After matching", zorder=4)
        margin: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center", "size": 8}
        for row, covariate in rows.items():
            axes.text(-0.01, row, textwrap.shorten(covariate.title, _NAME_WIDTH, placeholder="..."), **margin)
        for row, section in headings.items():
            axes.text(-0.01, row, section, weight="bold", **margin)
        axes.set(ylim=(place - 1, -1), yticks=[], xlabel="Standardised difference: cases less controls")
        axes.tick_params(labeltop=True)
        drawn.figure.legend(loc="upper right", ncols=2)
        return drawn.svg()


def balance_page(
    balance: Balance,
    definition: CohortDefinition,
    build: Build,
    plot: Markup | None,
    plot_file: str,
    external: Sequence[str] = (),
) -> str:
    return render(
        "cohorts/balance.html",
        title=f"Balance of cohort {definition.cohort_id}{f': {definition.name}' if definition.name else ''}",
        synthetic=build.synthetic,
        external=external,
        min_cell_size=balance.cells.minimum,
        balance=balance,
        parameters=definition.script.parameters if definition.script else {},
        build=build,
        threshold=THRESHOLD,
        plot=plot,
        plot_file=plot_file,
    )
