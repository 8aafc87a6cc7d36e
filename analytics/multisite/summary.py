"""Results in a few lines, for the terminal."""

from collections.abc import Iterator

import pandas as pd
from tabulate import tabulate

from phevec.analytics.multisite import tables
from phevec.analytics.multisite.pages import diseases_of, tasks_of
from phevec.analytics.multisite.pooling import Network
from phevec.analytics.multisite.result import Result


def site_summary(result: Result) -> str:
    return "\n".join(_site_lines(result))


def network_summary(network: Network) -> str:
    return "\n".join(_network_lines(network))


def _site_lines(result: Result) -> Iterator[str]:
    about = result.about
    yield f"{about.model_id} ({about.kit}) at {about.site}{', on synthetic data' * about.synthetic}:"
    drift = "" if about.drift is None else f" Drift {about.drift:.2f}."
    yield f"  It represents {about.coverage:.0%} of the events{', with stand-ins' * about.uses_stand_ins}.{drift}"
    if about.is_internal:
        yield "  It was trained here, so only test people were scored, and the result counts as internal."
    means, by_target = result[tables.PREDICTION_MEANS], result[tables.PREDICTION]
    yield from _grid("Mean AUROC:", means[means["task"] != "outcomes"], ["task", "people"])
    outcomes = by_target[by_target["task"] == "outcomes"]
    yield from _grid("AUROC:", outcomes, ["target", "people"])
    for row in result[tables.SUBTYPES].query("replicates != ''").itertuples():
        yield f"{row.disease_name}, {row.subtype} ({row.label}) replicates: {row.replicates}"
    yield from about.notes


def _grid(heading: str, rows: pd.DataFrame, key: list[str]) -> Iterator[str]:
    if len(rows):
        aurocs = rows.pivot(index=key, columns="probe", values="auroc")
        aurocs = aurocs[[probe for probe in tables.PROBES if probe in aurocs]].reset_index()
        grid = tabulate(aurocs.astype(object).where(aurocs.notna(), None), "keys", floatfmt=".3f", showindex=False)
        yield from (heading, *(f"  {line}" for line in grid.splitlines()))


def _network_lines(network: Network) -> Iterator[str]:
    synthetic = any(result.about.synthetic for result in network.results)
    yield f"Pooled {len(network.external)} of {len(network.results)} sites{', on synthetic data' * synthetic}:"
    for result in network.results:
        if not result.about.is_scored or result.about.is_internal:
            reason = "trained the model" if result.about.is_internal else "was not scored"
            yield f"  {result.about.site} is left out: it {reason}."
    for section in tasks_of(network):
        if section.is_by_outcome:
            for one in section.targets.itertuples():
                yield (
                    f"  {one.target_name}, {section.lead[1]}: "
                    f"AUROC {one.value:.3f} ({one.lower:.3f} to {one.upper:.3f})"
                    + (f", I2 {one.i_squared:.0%}" if one.sites > 1 else "")
                    + (f", {one.value - one.internal:+z.3f} from internal" if pd.notna(one.internal) else "")
                )
        elif found := section.mean(*section.lead):
            change = section.mean(*section.lead, "change")
            yield (
                f"  {section.task}, {section.lead[1]}: "
                f"mean AUROC {found.value:.3f} ({found.lower:.3f} to {found.upper:.3f})"
                + (f", I2 {found.i_squared:.0%}" if found.sites > 1 else "")
                + (f", {change.value:+.3f} from internal" if change else "")
            )
    for disease in diseases_of(network):
        for row in disease.subtypes:
            name = f"{disease.name}, {row['subtype']} ({row['label']})"
            yield f"  {name} replicates at {row['replicated']} of {row['judged']} sites"
