"""Pool result folders, write the report and summarise it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from phevec.analytics.multisite.output import output_file
from phevec.analytics.multisite.pooling.meta_analysis import MetaAnalysis
from phevec.analytics.multisite.pooling.random_effects import Pooled
from phevec.analytics.multisite.pooling.report import diseases_of, pooled_report, tasks_of
from phevec.analytics.multisite.results import files
from phevec.errors import InputError, SettingsError
from phevec.warehouse.location import Location

MAX_SITES = 200


@dataclass(frozen=True)
class Pooling:
    report: Path
    summary: str
    estimates: pd.DataFrame = field(repr=False, compare=False)
    """Every pooled figure, with its interval and heterogeneity."""

    def __str__(self) -> str:
        return f"{self.summary}\nReport: {self.report}"


def pool_folders(folders: Sequence[str | Path], out: str | Path, parse: files.TableParser) -> Pooling:
    if not folders:
        raise SettingsError("Name at least one folder of results.")
    if len(folders) > MAX_SITES:
        raise InputError(f"That is more than {MAX_SITES} sites, the most that one page can hold.")
    meta = MetaAnalysis([files.read(Path(folder).expanduser(), parse).with_own_kit_recognised() for folder in folders])
    file = report_file(out)
    Location.plain(file).write(pooled_report(meta).encode())
    return Pooling(file, "\n".join(pooled_summary(meta)), meta.estimates)


def report_file(place: str | Path) -> Path:
    """The absolute path, if it is new or an earlier report."""
    return output_file(place, _is_report, "pooled page")


def _is_report(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"<!-- phevec pool -->" in stream.read(2**14)


def pooled_summary(meta: MetaAnalysis) -> Iterator[str]:
    synthetic = any(result.about.synthetic for result in meta.results)
    yield f"Pooled {len(meta.external)} of {len(meta.results)} sites{', on synthetic data' * synthetic}:"
    for result in meta.results:
        if not result.about.is_scored or result.about.is_internal:
            reason = "trained the model" if result.about.is_internal else "was not scored"
            yield f"  {result.about.site} is left out: it {reason}."
    for section in tasks_of(meta):
        probe = section.lead[1]
        if section.is_by_outcome:
            yield from [f"  {section.title}:"] * section.is_study
            for one in section.targets.itertuples():
                line = f"  {one.target_name}, {probe}: {_auroc(one, one.value - one.internal)}"
                slope = section.is_study and section.pooled(one.target, *section.lead, "calibration_slope")
                yield "  " * section.is_study + line + (f", calibration slope {slope.value:.2f}" if slope else "")
        elif found := section.mean(*section.lead):
            change = section.mean(*section.lead, "change")
            yield f"  {section.task}, {probe}: mean {_auroc(found, change.value if change else None)}"
    for disease in diseases_of(meta):
        for row in disease.subtypes:
            name = f"{disease.name}, {row['subtype']} ({row['label']})"
            yield f"  {name} replicates at {row['replicated']} of {row['judged']} sites"


def _auroc(found: Pooled, change: float | None) -> str:
    return (
        f"AUROC {found.value:.3f} ({found.lower:.3f} to {found.upper:.3f})"
        + (f", I2 {found.i_squared:.0%}" if found.sites > 1 else "")
        + (f", {change:+z.3f} from internal" if pd.notna(change) else "")
    )
