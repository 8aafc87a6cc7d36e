"""How well matched controls resemble their cases, as it may be printed or drawn."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from phevec.analytics.cohorts.stored import CohortDefinition
from phevec.analytics.disclosure import Disclosure
from phevec.query.session import QuerySession
from phevec.warehouse.publish import Publication

THRESHOLD = 0.1
"""The customary largest standardised difference that counts as balanced."""
GROUPS = ("cases_before", "controls_before", "cases_after", "controls_after")

_QUERY = """SELECT * FROM matching_balance(
  :cohort, :ratio, :max_gap_days, :min_similarity, :birth_years, :pool_size, :later_cases, :without_phecode, :by_vector
)"""
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0)
_SECTIONS = {"use of care": "Use of care", "phecode": "Phecodes"}
_TITLES = {
    "age": "Age, years",
    "prior observation": "Prior observation, years",
    "phecodes": "Number of phecodes",
    **{
        kind: f"{kind.capitalize()} in the past year"
        for kind in ("admissions", "emergency visits", "outpatient visits")
    },
}


class Covariate(NamedTuple):
    section: str
    title: str
    means: tuple[str, ...]
    """Of `GROUPS`."""
    before: float
    after: float


@dataclass(frozen=True)
class Balance:
    """All of it may be shown. The SQL function `matching_balance` has the exact figures."""

    cells: Disclosure
    sizes: tuple[str, ...]
    """Of `GROUPS`."""
    covariates: tuple[Covariate, ...]
    n_hidden: int
    """Covariates that are left out, because a few people of some group have them or lack them."""
    page: Path | str | None = None

    def summary(self, when: str) -> tuple[float, float, int]:
        """The mean and the largest absolute difference, `before` or `after`, and how many are over the threshold."""
        sizes = [abs(getattr(covariate, when)) for covariate in self.covariates]
        return fmean(sizes), max(sizes), sum(size > THRESHOLD for size in sizes)

    @property
    def unbalanced(self) -> list[Covariate]:
        """The worst first."""
        return sorted((one for one in self.covariates if abs(one.after) > THRESHOLD), key=lambda one: -abs(one.after))

    def __str__(self) -> str:
        lines = [f"Balance of {len(self.covariates):,} covariates, as absolute standardised differences:"]
        for when in ("before", "after") if self.covariates else ():
            mean, largest, over = self.summary(when)
            lines.append(
                f"  {when + ' matching':15}  mean {mean:.3f}, largest {largest:.2f}, {over:,} over {THRESHOLD}"
            )
        if self.unbalanced:
            lines.append(f"  worst: {'; '.join(f'{one.title} {one.after:+.2f}' for one in self.unbalanced[:3])}")
        if self.n_hidden:
            lines.append(f"  {self.n_hidden:,} more rest on too few people to show. `matching_balance` has them all.")
        return "\n".join([*lines, *([f"Love plot: {self.page}"] if self.page else [])])


def balance_of(session: QuerySession, definition: CohortDefinition, min_cell_size: int) -> Balance | None:
    """`session` has matched the controls, and does not do so again."""
    if not (definition.is_of_controls and definition.script):
        return None
    with session.explaining():
        rows = session.answer(
            _QUERY,
            definition.script.parameters,
            lambda found: found.relation().to_arrow_table(),
            lambda frame: frame.toArrow(),
        )
    return disclosed(rows.to_pylist(), Disclosure(min_cell_size))


def disclosed(rows: list[dict[str, Any]], cells: Disclosure) -> Balance:
    """From the rows of `matching_balance`."""
    sizes = tuple(cells.count(rows[0][f"n_{group}"] if rows else 0) for group in GROUPS)
    shown = [
        _covariate(row, cells)
        for row in rows
        if row["smd_after"] is not None and not cells.hides(row["fewest"], *(row[f"n_{group}"] for group in GROUPS))
    ]
    sections = ["Demographics", *_SECTIONS.values()]
    shown.sort(key=lambda one: (sections.index(one.section), -abs(one.before), one.title))
    return Balance(cells, sizes, tuple(shown), len(rows) - len(shown))


def replace_page(job: Publication, definition: CohortDefinition, balance: Balance | None) -> Balance | None:
    """After the job has published. A cohort that is no longer one of controls loses its page."""
    page, figure = (job.warehouse.reports / f"balance-cohort-{definition.cohort_id}.{kind}" for kind in ("html", "svg"))
    page.remove()
    figure.remove()
    if balance is None:
        return None
    from phevec.analytics.cohorts.love_plot import balance_page, love_plot

    if drawn := love_plot(balance, definition.cohort_id):
        figure.write(f"{drawn}\n".encode())
    page.write(balance_page(balance, definition, job.build, drawn, figure.name).encode())
    return replace(balance, page=page.for_user)


def _covariate(row: Mapping[str, Any], cells: Disclosure) -> Covariate:
    """Figures are rounded so coarsely that one person more or less seldom changes them."""
    domain, name, sizes = row["domain"], row["name"], [row[f"n_{group}"] for group in GROUPS]
    if row["is_share"]:
        title = f"{name} ({row['covariate']})" if domain == "phecode" else f"{domain.capitalize()}: {name}"
        means = [cells.share(row[group] * size, size) for group, size in zip(GROUPS, sizes, strict=True)]
    else:
        title = _TITLES[name]
        means = [f"{_rounded(row[group], 2 / size):.2f}" for group, size in zip(GROUPS, sizes, strict=True)]
    before, after = (
        _rounded(row[f"smd_{when}"], 2 / min(row[f"n_cases_{when}"], row[f"n_controls_{when}"]) / row["spread"])
        for when in ("before", "after")
    )
    return Covariate(_SECTIONS.get(domain, "Demographics"), title, tuple(means), before, after)


def _rounded(value: float, least_step: float) -> float:
    step = next((step for step in _STEPS if step >= least_step), math.ceil(least_step))
    return round(step * round(value / step), 2) + 0.0
