"""What a build or a check tells the user about a CDM: counts and codes, and never a person's value."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import pyarrow as pa
from tabulate import tabulate

from phevec.etl.build import row_outcomes
from phevec.etl.build.listings import code_listing, hidden
from phevec.etl.build.tolerances import Audit
from phevec.etl.codes.forms import CONCEPT_IDS, DRUGS, LABS, PROCEDURE_VOCABULARIES
from phevec.etl.settings import CdmSettings
from phevec.etl.sources import tables

if TYPE_CHECKING:
    import pandas as pd

    from phevec.etl.build.extract import Extract

_WITHOUT_PHECODES = (*PROCEDURE_VOCABULARIES, DRUGS, LABS)
_UNMAPPED_SHOWN = 10


@dataclass(frozen=True)
class PhecodeCoverage:
    vocabulary_id: str
    n_codes: int
    n_events: int
    n_mapped: int
    """Events with a phecode."""


@dataclass(frozen=True)
class CdmFindings:
    audit: Audit
    coverage: tuple[PhecodeCoverage, ...]
    unmapped: dict[str, int]
    """People with each of the commonest diagnoses that have no phecode. Rare codes are left out."""
    notes: tuple[str, ...]

    @classmethod
    def of(cls, extract: "Extract", categories: pa.Table, settings: CdmSettings, min_cell_size: int) -> Self:
        codes = extract.derived.codes
        coverage = tuple(
            PhecodeCoverage(
                name, len(group), int(group["n_events"].sum()), int(group["n_events"][group["mapped"]].sum())
            )
            for name, group in codes.groupby("vocabulary_id")
        )
        unmapped = codes[~codes["mapped"] & ~codes["vocabulary_id"].isin(_WITHOUT_PHECODES)]
        unmapped = unmapped[unmapped["n_people"] >= min_cell_size]
        commonest = unmapped.sort_values(["n_people", "code"], ascending=[False, True]).head(_UNMAPPED_SHOWN)
        return cls(
            extract.audit,
            coverage,
            {f"{row.vocabulary_id}:{row.code}": int(row.n_people) for row in commonest.itertuples()},
            tuple(_notes(extract, categories, coverage, settings)),
        )

    def text(self, min_cell_size: int) -> str:
        rows = [
            (table if number == 0 else "", outcome, f"{n_rows:,}", f"{n_rows / sum(counts.values()):.1%}")
            for table, counts in self.audit.items()
            for number, (outcome, n_rows) in enumerate(counts.items())
        ]
        vocabularies = [
            (found.vocabulary_id, hidden(found.n_events, min_cell_size), *_mapped_cells(found, min_cell_size))
            for found in self.coverage
        ]
        sections = [
            _table(rows, ("Source table", "Outcome", "Rows", "Share"), n_text=2),
            _table(vocabularies, ("Vocabulary", "Events", "Codes", "With a phecode"), n_text=1),
            code_listing("Commonest codes without a phecode (people)", self.unmapped),
            "\n".join(textwrap.fill(f"Note: {note}", 100, subsequent_indent="  ") for note in self.notes),
        ]
        return "\n\n".join(section for section in sections if section)


def _mapped_cells(found: PhecodeCoverage, min_cell_size: int) -> tuple[str, str]:
    if found.n_events < min_cell_size:
        return "", ""
    unmappable = found.vocabulary_id in _WITHOUT_PHECODES and not found.n_mapped
    return f"{found.n_codes:,}", "" if unmappable else f"{found.n_mapped / found.n_events:.1%}"


def _table(rows: Sequence[tuple[str, ...]], headers: tuple[str, ...], n_text: int) -> str:
    alignment = ["left"] * n_text + ["right"] * (len(headers) - n_text)
    return tabulate(rows, headers, colalign=alignment, disable_numparse=True) if rows else ""


def _notes(
    extract: "Extract", categories: pa.Table, coverage: Sequence[PhecodeCoverage], settings: CdmSettings
) -> list[str]:
    codes = extract.derived.codes
    unmapped = {found.vocabulary_id for found in coverage if not found.n_mapped}
    lost: Counter[str] = sum(map(Counter, extract.audit.values()), Counter())
    n_texts, unproven = lost[row_outcomes.FREE_TEXT], extract.coded.unproven
    notes = {
        "The CDM has no observation periods, so each person's runs from their first event to their last.": (
            tables.OBSERVATION_PERIOD.name not in extract.audit
        ),
        "The ICD-10 codes look like WHO's, since hardly any is longer than four characters, but were read as ICD10CM. "
        'If they are WHO\'s, set cdm.vocabularies = ["ICD10"] and phecodes.map = "X-WHO".': (
            "ICD10CM" not in settings.vocabularies and _look_like_who(codes[codes["vocabulary_id"] == "ICD10CM"])
        ),
        'No WHO ICD-10 code has a phecode in this map. Set phecodes.map = "X-WHO", or name the official WHO file.': (
            "ICD10" in unmapped
        ),
        "No SNOMED concept has a phecode. Inferring them takes a vocabulary with the ICD concepts and "
        "concept_relationship: name one in cdm.vocabulary.": "SNOMED" in unmapped,
        f"Standard concepts that are not in CONCEPT are kept by their id, as {CONCEPT_IDS}, and have no phecode. Name "
        "a full vocabulary in cdm.vocabulary, or drop them with cdm.standard_concepts = false.": CONCEPT_IDS
        in unmapped,
        "No code has a phecode, so no disease can be a cohort or an outcome. Check that the source has ICD codes. "
        "meds_etl drops those that its CONCEPT table lacks.": (
            not codes["mapped"].any() and unmapped.isdisjoint(("ICD10", "SNOMED", CONCEPT_IDS))
        ),
        "Some codes fit several vocabularies and were left out. cdm.vocabularies, cdm.table_vocabularies or a full "
        "vocabulary may settle them.": lost[row_outcomes.AMBIGUOUS] > 0,
        f"Source values in {', '.join(unproven)} look like codes, but too few of their like are real codes or "
        f"agree with their standard concept, so {sum(unproven.values()):,} rows were not read as codes. "
        "If they are, name their code system in cdm.table_vocabularies.": bool(unproven),
        f"Care goes on for several days, over 60 days after the death of {extract.n_doubted:,} people. Those deaths "
        "are set aside, and the care is kept.": extract.n_doubted > 0,
        f"{n_texts:,} conditions are text without a code or a standard concept, and were left out.": n_texts > 0,
        "The deprivation table gives nobody in the CDM a level. Check its person_id.": (
            tables.DEPRIVATION.name in extract.audit and row_outcomes.KEPT not in extract.audit[tables.DEPRIVATION.name]
        ),
        "No code of the category list is in the CDM. Check the list's vocabularies.": (
            categories.num_rows > 0 and codes.merge(categories.to_pandas()).empty
        ),
    }
    return [*extract.source_notes, *(note for note, applies in notes.items() if applies)]


def _look_like_who(codes: "pd.DataFrame") -> bool:
    """Most ICD-10-CM codes have five characters or more, and almost none of WHO's do."""
    length = codes["code"].str.len()
    return bool((length == len("E11.9")).sum() >= 20 and (length > len("E11.9")).mean() < 0.02)
