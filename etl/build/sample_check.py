"""Run a build's reading on the first rows of each table, and report what would stop a build."""

import textwrap
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.driver import collect, frame_of
from phevec.errors import InputError
from phevec.etl.build import row_outcomes
from phevec.etl.build.extract import extract
from phevec.etl.build.findings import CdmFindings
from phevec.etl.build.measurements import RangeSource
from phevec.etl.build.tolerances import Audit, mostly_lost, plausibility, require_usable_rows
from phevec.etl.phecodes.maps import PhecodeMap
from phevec.etl.settings import EtlSettings
from phevec.etl.sources import tables
from phevec.etl.sources.reader import Cdm
from phevec.warehouse.forgotten import Forgotten

SAMPLE_ROWS = 20_000
# People and the vocabulary are read whole, because the rows of the others are judged against them.
_SAMPLED = (*tables.EVENT_TABLES, tables.VISIT, tables.OBSERVATION_PERIOD)


@dataclass(frozen=True)
class Checked:
    cdm_version: str
    tables: tuple[str, ...]
    """Those that were found."""
    findings: CdmFindings
    problems: tuple[str, ...]
    """What would stop a build."""
    min_cell_size: int
    losses: tuple[str, ...] = ()
    """Tables of which a build would use less than half."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def usable_share(self) -> float:
        """Of the event rows looked at, the share with a code, a date and a person."""
        counts = [item for table in tables.EVENT_TABLES for item in self.findings.audit.get(table.name, {}).items()]
        return sum(n for outcome, n in counts if outcome in row_outcomes.USED) / max(sum(n for _, n in counts), 1)

    def __str__(self) -> str:
        absent = [table.name for table in tables.TABLES if table.name not in self.tables]
        cut = [t.name for t in _SAMPLED if sum(self.findings.audit.get(t.name, {}).values()) == SAMPLE_ROWS]
        heading = [
            f"CDM version: {self.cdm_version}",
            f"Found: {', '.join(self.tables)}",
            *([f"Not found or skipped: {', '.join(absent)}"] if absent else []),
            *([f"Judged by their first {SAMPLE_ROWS:,} rows: {', '.join(cut)}"] if cut else []),
            f"Usable event rows: {self.usable_share:.1%}",
        ]
        verdict = [*(f"To fix: {text}" for text in self.problems), *(f"To look at: {text}" for text in self.losses)]
        if self.ok:
            verdict.append(
                f"{'This would not stop a build' if self.losses else 'Nothing to fix'}. Next: `phevec build`."
            )
        return "\n\n".join([_wrapped(heading), self.findings.text(self.min_cell_size), _wrapped(verdict)])


def check_sample(cdm: Cdm, site: EtlSettings, phecodes: PhecodeMap, categories: pa.Table) -> Checked:
    sample, range_source = _first_rows(cdm), RangeSource(F.lit(True))
    found = extract(
        sample, site.cdm, phecodes, as_of=None, forgotten=Forgotten(), split=site.split, range_source=range_source
    )
    findings = CdmFindings.of(found, categories, site.cdm, site.min_cell_size)
    problems, losses = _problems(found.audit, site), tuple(mostly_lost(found.audit, site.cdm))
    return Checked(cdm.identity()[1], tuple(cdm.frames), findings, problems, site.min_cell_size, losses)


def _first_rows(cdm: Cdm) -> Cdm:
    def first(rows: DataFrame) -> DataFrame:
        # Collected, a limit stops at the first file that fills it. Left in a plan, it opens every one.
        head = collect(rows.limit(SAMPLE_ROWS), limit=SAMPLE_ROWS, what="sampled rows", remedy="")
        return frame_of(cdm.spark, head).coalesce(1)

    return replace(
        cdm, frames=cdm.frames | {table.name: first(cdm.read(table)) for table in _SAMPLED if cdm.has(table)}
    )


def _problems(audit: Audit, site: EtlSettings) -> tuple[str, ...]:
    try:
        require_usable_rows(audit)
    except InputError as error:
        return (str(error),)
    return tuple(tolerance.explanation for tolerance in plausibility(audit, site.checks) if not tolerance.holds(audit))


def _wrapped(lines: list[str]) -> str:
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ", break_on_hyphens=False) for line in lines)
