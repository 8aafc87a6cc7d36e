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
_NAMED = 3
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
    is_balanced: bool


class Summary(NamedTuple):
    """Of the absolute differences of all covariates, shown or not."""

    mean: float
    largest: float
    n_over: int

    def __str__(self) -> str:
        return f"mean {self.mean:.3f}, largest {self.largest:.2f}, {self.n_over:,} over {THRESHOLD}"


@dataclass(frozen=True)
class Balance:
    """All of it may be shown. The SQL function `matching_balance` has the exact figures."""

    cells: Disclosure
    sizes: tuple[str, ...]
    """Of `GROUPS`."""
    n_covariates: int
    before: Summary | None = None
    """None where a group is too small to describe, or everybody is alike."""
    after: Summary | None = None
    covariates: tuple[Covariate, ...] = ()
    """Without those that a few people of some group have, or lack."""
    page: Path | str | None = None

    @property
    def n_hidden(self) -> int:
        return self.n_covariates - len(self.covariates)

    def __str__(self) -> str:
        if self.after is None:
            return "Too few people were matched to show their balance."
        lines = [
            f"Balance of {self.n_covariates:,} covariates, as absolute standardised differences:",
            f"  before matching  {self.before}",
            f"  after matching   {self.after}",
        ]
        if worst := sorted((one for one in self.covariates if not one.is_balanced), key=lambda one: -abs(one.after)):
            lines.append(f"  unbalanced: {'; '.join(f'{one.title} {one.after:+.2f}' for one in worst[:_NAMED])}")
        if self.n_hidden:
            lines.append(f"  {self.n_hidden:,} rest on too few people to be named. `matching_balance` has them all.")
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
    sizes = [rows[0][f"n_{group}"] if rows else 0 for group in GROUPS]
    balance = Balance(cells, tuple(map(cells.count, sizes)), len(rows))
    measured = [row for row in rows if row["smd_after"] is not None]
    if not (measured and cells.describes(min(sizes))):
        return balance
    shown = [_covariate(row, cells) for row in measured if not cells.hides(row["fewest"])]
    sections = ["Demographics", *_SECTIONS.values()]
    shown.sort(key=lambda one: (sections.index(one.section), -abs(one.before), one.title))
    return replace(
        balance, before=_summary(measured, "before"), after=_summary(measured, "after"), covariates=tuple(shown)
    )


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
    external = [one.model_id for one in job.manifest.external if one.model_id == definition.model_id]
    page.write(balance_page(balance, definition, job.build, drawn, figure.name, external).encode())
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
    differences = _difference(row, "before"), _difference(row, "after")
    section = _SECTIONS.get(domain, "Demographics")
    return Covariate(section, title, tuple(means), *differences, abs(row["smd_after"]) <= THRESHOLD)


def _summary(rows: list[dict[str, Any]], when: str) -> Summary:
    sizes = [abs(row[f"smd_{when}"]) for row in rows]
    largest = abs(_difference(rows[sizes.index(max(sizes))], when))
    return Summary(round(fmean(sizes), 3), largest, sum(size > THRESHOLD for size in sizes))


def _difference(row: Mapping[str, Any], when: str) -> float:
    fewer = min(row[f"n_cases_{when}"], row[f"n_controls_{when}"])
    return _rounded(row[f"smd_{when}"], 2 / fewer / row["spread"])


def _rounded(value: float, least_step: float) -> float:
    step = next((step for step in _STEPS if step >= least_step), math.ceil(least_step))
    return round(step * round(value / step), 2) + 0.0
