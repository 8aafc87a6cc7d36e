"""One site's results for a reader: a few lines for the terminal, and a page that lists all that leaves the site."""

from collections.abc import Callable, Iterator

import pandas as pd
from tabulate import tabulate

from phevec.analytics.evaluation.studies.verdict import share
from phevec.analytics.evaluation.tasks.catalogue import scored_tasks
from phevec.analytics.multisite.results import tables
from phevec.analytics.multisite.results.site_result import ResultDescription, SiteResult
from phevec.analytics.pages.page import render


def listing(result: SiteResult, name_of_code: Callable[[str], str | None]) -> str:
    about = result.about
    return render(
        "multisite/results/listing.html",
        title=f"What leaves {about.site}",
        synthetic=about.synthetic,
        min_cell_size=about.min_cell_size,
        result=result,
        code_names={code: name_of_code(code) for code in result[tables.UNKNOWN_CODES]["code"]},
        fields=ResultDescription.model_fields,
    )


def site_summary(result: SiteResult) -> Iterator[str]:
    about = result.about
    yield f"{about.model_id} ({about.kit}) at {about.site}{', on synthetic data' * about.synthetic}:"
    drift = "" if about.drift is None else f" Drift {about.drift:.2f}."
    yield f"  It represents {about.coverage:.0%} of the events{', with stand-ins' * about.uses_stand_ins}.{drift}"
    if about.is_internal:
        yield "  It was trained here, so only test people were scored, and the result counts as internal."
    means, by_target = result[tables.PREDICTION_MEANS], result[tables.PREDICTION]
    averaged = [name for name, task in scored_tasks().items() if task.targets_are_phecodes]
    yield from _grid("Mean AUROC:", means[means["task"].isin(averaged)], ["task", "people"])
    yield from _grid("AUROC:", by_target[~by_target["task"].isin([*averaged, *about.studies])], ["target", "people"])
    for name in about.studies:
        yield from _study(name, by_target[by_target["task"] == name])
    for row in result[tables.SUBTYPES].query("replicates != ''").itertuples():
        yield f"{row.disease_name}, {row.subtype} ({row.label}) replicates: {row.replicates}"
    yield from about.notes


def _study(name: str, rows: pd.DataFrame) -> Iterator[str]:
    frozen = rows[rows["probe"] == "frozen"].drop_duplicates("target")
    lines = [
        [
            row.target_name,
            row.n_cases,
            row.auroc,
            row.calibration_slope,
            share(row.predicted_risk),
            share(row.observed_risk),
        ]
        for row in frozen.itertuples()
    ]
    if lines:
        header = ["outcome", "cases", "AUROC", "calibration slope", "mean risk", "observed"]
        grid = tabulate(lines, header, floatfmt=("", "", ".3f", ".2f"))
        yield from (f"Study {name}, frozen:", *(f"  {line}" for line in grid.splitlines()))
    if len(tested := rows[rows["people"] == "test"].drop_duplicates(["target_name", "probe"])):
        yield from _grid(
            f"Study {name}, AUROC on test people:", tested.assign(outcome=tested["target_name"]), ["outcome"]
        )


def _grid(heading: str, rows: pd.DataFrame, key: list[str]) -> Iterator[str]:
    if len(rows):
        aurocs = rows.pivot_table(index=key, columns="probe", values="auroc", sort=False)
        aurocs = aurocs[[probe for probe in tables.PROBES if probe in aurocs]].reset_index()
        grid = tabulate(aurocs.astype(object).where(aurocs.notna(), None), "keys", floatfmt=".3f", showindex=False)
        yield from (heading, *(f"  {line}" for line in grid.splitlines()))
