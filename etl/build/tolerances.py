"""How many rows a build may lose and still be published."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from phevec.errors import InputError
from phevec.etl.build import row_outcomes
from phevec.etl.settings import CdmSettings, CheckSettings
from phevec.etl.sources.tables import (
    CONDITION,
    DEPRIVATION,
    DRUG,
    EVENT_TABLES,
    MEASUREMENT,
    OBSERVATION_PERIOD,
    PERSON,
)
from phevec.warehouse.table import Rule, literal

Audit = Mapping[str, Mapping[str, int]]
"""Rows by source table and outcome."""

_READER_VERSION = 2
"""Raised whenever the same CDM and settings come to give other rows."""
_FEWEST_CODED = 0.05
_ADVICE = {
    row_outcomes.MALFORMED_ROW: "Quote the cells that hold the separator.",
    row_outcomes.NO_PERSON_ID: "Export person_id as a whole number, not through floating point.",
    row_outcomes.UNKNOWN_PERSON: "Export the table and person from the same release. In MEDS, add their MEDS_BIRTH.",
    row_outcomes.SHARED_ID: "Give each person an id of their own.",
    row_outcomes.NO_BIRTH_YEAR: "Fill in year_of_birth.",
    row_outcomes.NO_DATE: "Export dates as YYYY-MM-DD, and check cdm.date_order.",
    row_outcomes.BACKWARDS: "Check the start and end dates.",
    row_outcomes.BEFORE_BIRTH: "Check the dates and year_of_birth.",
    row_outcomes.BEYOND_LIFE: "Check the dates and year_of_birth.",
    row_outcomes.AFTER_DEATH: "Check the dates of death.",
    row_outcomes.NO_CODE: "Put ICD codes in the source values, or name the vocabulary's place in cdm.vocabulary.",
    row_outcomes.AMBIGUOUS: "Name the site's code systems in cdm.vocabularies.",
    row_outcomes.FREE_TEXT: "Map the text to standard concepts, or put ICD codes in the source values.",
    row_outcomes.UNPROVEN: "If the values are codes, name their code system in cdm.table_vocabularies.",
    row_outcomes.PLACEHOLDER: "Check the dates, and that the observation periods cover them.",
    row_outcomes.DOUBTED_DEATH: "Check the dates of death.",
    row_outcomes.UNCONFIRMED: "Check the conditions' status.",
}


@dataclass(frozen=True)
class Tolerance:
    """A bound on the rows of one source table that have certain outcomes."""

    statement: str
    table: str
    outcomes: tuple[str, ...] | None
    """None for all."""
    explanation: str
    at_least: int = 0
    at_most: int = 2**62

    def holds(self, audit: Audit) -> bool:
        return self.at_least <= _count(audit, self.table, self.outcomes) <= self.at_most

    @property
    def rule(self) -> Rule:
        """The same, as an expectation on source_audit."""
        picked = f"source_table = {literal(self.table)}"
        if self.outcomes:
            picked += f" AND outcome IN ({', '.join(map(literal, self.outcomes))})"
        total = f"sum(IF({picked}, n_rows, 0)) OVER ()"
        return Rule(f"{self.table}: {self.statement}", f"{total} BETWEEN {self.at_least} AND {self.at_most}")


@dataclass(frozen=True)
class Baseline:
    """The published build."""

    audit: Audit
    as_of: date | None
    reading: str


def reading_of(settings: CdmSettings) -> str:
    """A fingerprint of the rules and settings that decide which rows are usable, as opposed to where they are."""
    rules = {"vocabularies", "table_vocabularies", "standard_concepts", "skip_tables", "drugs", "measurements"}
    in_effect = settings.model_copy(update={"drugs": settings.reads_drugs, "measurements": settings.reads_measurements})
    return hashlib.sha256(f"{_READER_VERSION} {in_effect.model_dump_json(include=rules)}".encode()).hexdigest()[:12]


def require_usable_rows(audit: Audit) -> None:
    for tables, what in (([PERSON], "person"), (EVENT_TABLES, "event")):
        found = [(table.name, *item) for table in tables for item in audit.get(table.name, {}).items()]
        if not found:
            raise InputError(
                f"The CDM has no rows in any {what} table. Check the setting cdm.location, and the export."
            )
        if all(outcome != row_outcomes.KEPT for _, outcome, _ in found):
            commonest = max(found, key=lambda item: item[2])[1]
            reasons = "; ".join(f"{table}, {outcome}: {n_rows:,}" for table, outcome, n_rows in found)
            advice = "Choose a later --as-of date." if commonest == row_outcomes.LATER else _ADVICE.get(commonest, "")
            raise InputError(f"The CDM has no usable {what} ({reasons}). {advice}".strip())


def plausibility(audit: Audit, checks: CheckSettings) -> Iterator[Tolerance]:
    for table in audit:
        broken = tuple(
            o for o in row_outcomes.BROKEN if o != row_outcomes.UNKNOWN_PERSON or not _may_list_others(audit, table)
        )
        yield _share(audit, table, broken, "are broken", "max_broken", checks)
        if table not in (PERSON.name, DEPRIVATION.name):
            yield _share(
                audit, table, row_outcomes.IMPLAUSIBLE, "lie outside the person's life", "max_implausible", checks
            )
    if CONDITION.name in audit:
        # Chart text may well outnumber the codes beside it, as in MIMIC, but not so that hardly any are left.
        is_mixed = _count(audit, CONDITION.name, row_outcomes.USED) >= _FEWEST_CODED * _in_scope(audit, CONDITION.name)
        uncoded = row_outcomes.UNCODED if is_mixed else (*row_outcomes.UNCODED, row_outcomes.FREE_TEXT)
        yield _share(audit, CONDITION.name, uncoded, "have no usable code", "max_uncoded", checks)


def mostly_lost(audit: Audit, settings: CdmSettings) -> Iterator[str]:
    """A sentence for each table of which a build would use less than half."""
    switches = {DRUG.name: "drugs", MEASUREMENT.name: "measurements"}
    for table, counts in audit.items():
        spared = (
            *row_outcomes.USED,
            *row_outcomes.LEFT_OUT,
            *[row_outcomes.UNKNOWN_PERSON] * _may_list_others(audit, table),
        )
        lost = {outcome: n for outcome, n in counts.items() if outcome not in spared}
        if sum(lost.values()) > _count(audit, table, row_outcomes.USED):
            commonest = max(lost, key=lambda outcome: lost[outcome])
            advice = _ADVICE.get(commonest, "")
            if commonest in row_outcomes.UNCODED and table in switches:
                is_on = getattr(settings, f"reads_{switches[table]}")
                advice = "Fill in its concepts or source values." if is_on else f"Set cdm.{switches[table]} = true."
            if commonest in row_outcomes.UNCODED and table != CONDITION.name:
                advice += " To do without the table, name it in cdm.skip_tables."
            share = sum(lost.values()) / _in_scope(audit, table)
            yield f"{table}: {share:.1%} of rows are left out, mostly as: {commonest}. {advice}".strip()


def continuity(
    audit: Audit, as_of: date | None, settings: CdmSettings, before: Baseline, checks: CheckSettings
) -> Iterator[Tolerance]:
    """An earlier as-of date or another way of reading rightly keeps fewer rows, but never finds fewer."""
    remedy = "Check the export. If the loss is meant, build once with --set checks.max_loss=1."
    comparable = reading_of(settings) == before.reading and (as_of or date.max) >= (before.as_of or date.max)
    # People erased since the last build count now, and those erased before it may have left the CDM.
    counted, verb = ((row_outcomes.KEPT, row_outcomes.FORGOTTEN), "kept") if comparable else (None, "found")
    for table in before.audit:
        if table in settings.skip_tables or checks.max_loss == 1:
            continue
        now = _count(audit, table, counted)
        then = _count(before.audit, table, counted) - _count(before.audit, table, (row_outcomes.FORGOTTEN,))
        yield Tolerance(
            f"at most {checks.max_loss:.1%} fewer rows are {verb} than by the last build",
            table,
            counted,
            f"{table}: {now:,} rows are {verb}, and the published build {verb} {then:,}. {remedy}",
            at_least=then - _allowed(then, checks.max_loss, checks),
        )
        lost = tuple(o for o in audit.get(table, ()) if o not in (*row_outcomes.USED, *row_outcomes.LEFT_OUT))
        if comparable and as_of == before.as_of and lost and _in_scope(before.audit, table):
            share = 1 - _count(before.audit, table, row_outcomes.USED) / _in_scope(before.audit, table)
            n_rows = _in_scope(audit, table)
            yield Tolerance(
                f"the share of rows dropped is at most {checks.max_loss:.1%} above the last build's",
                table,
                lost,
                f"{table}: {_count(audit, table, lost) / n_rows:.1%} of rows are dropped, and the published build "
                f"dropped {share:.1%}. {remedy}",
                at_most=round(share * n_rows) + _allowed(n_rows, checks.max_loss, checks),
            )


def _may_list_others(audit: Audit, table: str) -> bool:
    """Deprivation comes from outside the CDM. And a sample of people often keeps the periods of all the others."""
    if table == OBSERVATION_PERIOD.name:
        n_people = _count(audit, PERSON.name, (row_outcomes.KEPT,))
        return 2 * _count(audit, table, (row_outcomes.KEPT, row_outcomes.LATER)) >= n_people
    return table == DEPRIVATION.name


def _share(audit: Audit, table: str, bad: tuple[str, ...], what: str, setting: str, checks: CheckSettings) -> Tolerance:
    share, n_rows = getattr(checks, setting), _in_scope(audit, table)
    found = {outcome: n for outcome, n in audit[table].items() if outcome in bad}
    reasons = "; ".join(f"{outcome}: {n:,}" for outcome, n in found.items())
    advice = " ".join(dict.fromkeys(_ADVICE[outcome] for outcome in found))
    return Tolerance(
        f"at most {share:.1%} of rows {what}",
        table,
        bad,
        f"{table}: {sum(found.values()):,} of {n_rows:,} rows {what} ({reasons}), and checks.{setting} allows "
        f"{share:.1%}. {advice} To build without those rows, raise that setting.",
        at_most=_allowed(n_rows, share, checks),
    )


def _allowed(n_rows: int, share: float, checks: CheckSettings) -> int:
    return max(int(share * n_rows), min(checks.tolerated_rows, n_rows // 2))


def _count(audit: Audit, table: str, picked: tuple[str, ...] | None) -> int:
    return sum(n for outcome, n in audit.get(table, {}).items() if picked is None or outcome in picked)


def _in_scope(audit: Audit, table: str) -> int:
    return _count(audit, table, None) - _count(audit, table, row_outcomes.LEFT_OUT)
