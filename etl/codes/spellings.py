"""Decide the code of each distinct way in which a table spells one, from what the spelling itself shows."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl import outcomes
from phevec.etl.codes import forms
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES, FIRST_LOCAL_CONCEPT, PROCEDURE_VOCABULARIES, VOCABULARIES
from phevec.etl.settings import CdmSettings

SPELLING = ("source_table", "value", "source_concept_id", "concept_id")
BY_STANDARD_CONCEPT = "standard concept"
CONCEPT_IDS = "OMOP"
"""The vocabulary of a standard concept that CONCEPT does not describe. Its code is the concept_id."""

# Family history (three concepts), history of a finding, history of an event, past history of a procedure.
_HISTORY_CONCEPTS = "4167217, 4210989, 4051104, 4214956, 1340204, 4215685"
# With fewer concepts than this, CONCEPT holds an extract of the vocabulary, and a code's absence shows nothing.
_WHOLE_VOCABULARY = {"ICD9CM": 17_000, "ICD10CM": 90_000, "ICD10": 14_000, "HCPCS": 7_000, "CPT4": 10_000}

_BARE_NUMBER = r"text RLIKE r'^\d+$'"
_PROCEDURE = "source_table = 'procedure_occurrence'"
_SUPPLY = "source_table IN ('procedure_occurrence', 'device_exposure', 'drug_exposure')"
_DIAGNOSIS = rf"""CASE
    WHEN source_table = 'condition_occurrence' THEN true
    WHEN source_table = 'drug_exposure' OR {_BARE_NUMBER} THEN false
    WHEN {_SUPPLY} AND {forms.has_form_sql("HCPCS", "text")} THEN startswith(text, 'V')
    WHEN {_PROCEDURE} THEN NOT {forms.has_form_sql("ICD10PCS", "text")}
    WHEN source_table = 'observation' THEN true
    ELSE text RLIKE r'^[RVZ]|^[A-Z].*\.'
END"""
# Where an unlabelled value may be of each vocabulary. Laboratories and flowsheets number their own items, and name
# some like diagnoses (B12), so the further a table is from billing, the more a value must show.
_EXPECTED = {
    "ICD9CM": _DIAGNOSIS,
    "ICD10CM": _DIAGNOSIS,
    "ICD10": _DIAGNOSIS,
    "ICD9Proc": _PROCEDURE,
    "ICD10PCS": _PROCEDURE,
    "CPT4": f"{_PROCEDURE} OR (source_table != 'condition_occurrence' AND NOT {_BARE_NUMBER})",
    "HCPCS": "source_table != 'condition_occurrence'",
}


def resolve_spellings(spellings: DataFrame, concepts: DataFrame, settings: CdmSettings) -> DataFrame:
    """Add `candidates`, a list of (vocabulary_id, code); the `evidence` for them; and `fault` when there is none."""
    source = concepts.selectExpr("concept_id AS source_concept_id", "concept AS source")
    standard = concepts.selectExpr("concept_id", "concept AS standard")
    described = spellings.join(source, "source_concept_id", "left").join(standard, "concept_id", "left")
    shaped = _with_forms(described, settings)
    return _decide(_narrow_by_vocabulary(shaped, concepts), settings).select(
        *spellings.columns, "candidates", "evidence", "fault"
    )


def _with_forms(spellings: DataFrame, settings: CdmSettings) -> DataFrame:
    """`fitting`: the vocabularies that the source value may be of, by its prefix, the site's word and its form."""
    icd10 = settings.icd10
    usual = [name for name in VOCABULARIES if name == icd10 or name not in forms.ICD10_VOCABULARIES]
    # A bare ICD9 or ICD10 names the revision only: American sites write it for their own modification.
    prefixes = " ".join(f"WHEN '{name}' THEN '{to}'" for name, to in (forms.NAMES | {"ICD10": icd10}).items())
    labelled = rf"""CASE
        WHEN prefix = 'ICD9' THEN
            IF(text RLIKE r'^\d\d\.' OR ({_PROCEDURE} AND text RLIKE r'^\d{{2,4}}$'), 'ICD9Proc', 'ICD9CM')
        WHEN prefix = 'ICD10' AND {_PROCEDURE} AND {forms.has_form_sql("ICD10PCS", "text")} THEN 'ICD10PCS'
        WHEN prefix IN ('CPT', 'CPT4', 'HCPCS') THEN IF(text RLIKE r'^\d', 'CPT4', 'HCPCS')
        ELSE CASE prefix {prefixes} END
    END"""
    shapes = ", ".join(f"IF({forms.has_form_sql(name, 'text')}, '{name}', NULL)" for name in VOCABULARIES)
    expected = ", ".join(f"IF({_EXPECTED[name]}, '{name}', NULL)" for name in usual)
    # Naming the site's diagnosis vocabularies says nothing about its procedures, and the reverse.
    allowed = [
        name
        for kind in (DIAGNOSIS_VOCABULARIES, PROCEDURE_VOCABULARIES)
        for name in kind
        if name in settings.vocabularies or not set(kind) & set(settings.vocabularies)
    ]
    per_table = " ".join(
        f"WHEN source_table = '{table}' THEN array_intersect(shapes, {_array(names)})"
        for table, names in settings.table_vocabularies.items()
    )
    # A source concept of some other vocabulary says what the value is, unless the site made the concept up or put a
    # standard one there, and the value is plainly a code.
    open_to_reading = f"""source IS NULL OR (
        (source_concept_id >= {FIRST_LOCAL_CONCEPT} OR source.vocabulary_id = 'SNOMED')
        AND (prefix != '' OR (source_table = 'condition_occurrence' AND contains(text, '.'))))"""
    steps = {
        "clean": "upper(btrim(value, ' \\t\\r\\n\\u00a0'))",
        "prefix": f"regexp_replace(regexp_extract(clean, r'{forms.PREFIX}'), '[-_ ]', '')",
        "text": f"regexp_replace(regexp_replace(clean, r'{forms.PREFIX}', ''), r'{forms.DECORATION}', '')",
        "shapes": f"array_compact(array({shapes}))",
        "plausible": f"array_intersect(shapes, array({expected}))",
        "declared": f"CASE WHEN false THEN NULL {per_table} ELSE array_intersect(plausible, {_array(allowed)}) END",
        "fitting": f"""CASE
            WHEN NOT ({open_to_reading}) THEN array()
            WHEN prefix != '' THEN array_intersect(shapes, array({labelled}))
            WHEN size(declared) > 0 OR {_BARE_NUMBER} THEN declared
            ELSE plausible
        END""",
        "candidates": f"""transform(
            IF(array_contains(fitting, 'ICD10CM'), array_remove(fitting, 'ICD10'), fitting),
            name -> struct(name AS vocabulary_id, {forms.dotted_sql("name", "text")} AS code))""",
    }
    for name, expression in steps.items():
        spellings = spellings.withColumn(name, F.expr(expression))
    return spellings


def _narrow_by_vocabulary(spellings: DataFrame, concepts: DataFrame) -> DataFrame:
    """Drop the candidates that a whole vocabulary in CONCEPT lacks.

    If that is all of them the code may be newer than CONCEPT, unless it is a bare number, which may be anything.
    """
    codes = concepts.select("concept.*").where(F.col("vocabulary_id").isin(*_WHOLE_VOCABULARY))
    sizes = " ".join(f"WHEN '{name}' THEN {size}" for name, size in _WHOLE_VOCABULARY.items())
    whole = (
        codes.groupBy("vocabulary_id")
        .count()
        .where(f"count >= CASE vocabulary_id {sizes} END")
        .agg(F.collect_list("vocabulary_id").alias("whole"))
    )
    listed = codes.groupBy(F.translate("code", ".", "").alias("undotted")).agg(
        F.collect_set("vocabulary_id").alias("listed")
    )
    real = (
        "filter(candidates, c -> NOT array_contains(whole, c.vocabulary_id) OR array_contains(listed, c.vocabulary_id))"
    )
    return (
        spellings.withColumn("undotted", F.translate("text", ".", ""))
        .join(listed, "undotted", "left")
        .crossJoin(F.broadcast(whole))
        .withColumn(
            "candidates", F.expr(f"IF(size({real}) > 0 OR (prefix = '' AND {_BARE_NUMBER}), {real}, candidates)")
        )
    )


def _decide(spellings: DataFrame, settings: CdmSettings) -> DataFrame:
    def of(concept: str) -> str:
        return f"array(struct({concept}.vocabulary_id AS vocabulary_id, {concept}.code AS code))"

    def billed(concept: str) -> str:
        return f"array_contains({_array(VOCABULARIES)}, {concept}.vocabulary_id)"

    def clinical(concept: str) -> str:
        # Laboratory results and drugs have standard concepts too, and are not what a history is made of here.
        return f"""{settings.standard_concepts} AND (
            source_table IN ('condition_occurrence', 'procedure_occurrence')
            OR {concept}.domain IN ('condition', 'procedure'))"""

    by_id = f"array(struct('{CONCEPT_IDS}' AS vocabulary_id, string(concept_id) AS code))"
    is_standard = f"concept_id BETWEEN 1 AND {FIRST_LOCAL_CONCEPT - 1} AND {clinical('standard')}"
    order_of_evidence = [
        (billed("source"), of("source"), "source concept"),
        ("size(candidates) > 0", "candidates", "source value"),
        (f"{billed('standard')} OR (standard IS NOT NULL AND {is_standard})", of("standard"), BY_STANDARD_CONCEPT),
        (f"source.vocabulary_id = 'SNOMED' AND {clinical('source')}", of("source"), BY_STANDARD_CONCEPT),
        (is_standard, by_id, BY_STANDARD_CONCEPT),
    ]
    codes = " ".join(f"WHEN {condition} THEN {codes}" for condition, codes, _ in order_of_evidence)
    evidence = " ".join(f"WHEN {condition} THEN '{name}'" for condition, _, name in order_of_evidence)
    # Z83.3, family history of diabetes, is the patient's own code. E11.9 under a history concept is not.
    # Nearby codes can tell ICD-9 from ICD-10, but not a diagnosis from a procedure.
    fault = f"""CASE
        WHEN candidates IS NULL THEN '{outcomes.NO_CODE}'
        WHEN source_table = 'observation' AND (concept_id IN ({_HISTORY_CONCEPTS}) OR standard.family_history)
            AND NOT candidates[0].code RLIKE '^[VZ]' THEN '{outcomes.HISTORY}'
        WHEN size(candidates) > 1 AND arrays_overlap(candidates.vocabulary_id, {_array(PROCEDURE_VOCABULARIES)})
            THEN '{outcomes.AMBIGUOUS}'
    END"""
    decided = spellings.withColumns(
        {"candidates": F.expr(f"CASE {codes} END"), "evidence": F.expr(f"CASE {evidence} END")}
    )
    return decided.withColumn("fault", F.expr(fault))


def _array(names: tuple[str, ...] | list[str]) -> str:
    return f"CAST(array({', '.join(map(repr, names))}) AS array<string>)"
