"""`phenotyping`: does a person have a phecode? In the hidden form, the codes that say so are removed first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.phecodes import (
    MAX_DIAGNOSES,
    Diagnoses,
    Phecode,
    phecodes_up_to,
    read_phecodes,
    unconfirmed,
)
from phevec.analytics.evaluation.tasks.population import (
    FEWER_PEOPLE,
    Population,
    age_on,
    select,
    with_history,
    without_history,
)
from phevec.analytics.evaluation.tasks.source import NEVER, Prepared, Source
from phevec.analytics.evaluation.tasks.study import Definition, Part, Study, label, require_targets, sampled
from phevec.driver import collect
from phevec.histories import TRAITS
from phevec.warehouse.tables.build import PHECODE, PHECODE_MAP

MAX_EVENTS = 50_000
"""In one history. The hidden form stores and encodes a copy of it for each family that it holds."""


def prepare_phenotyping(source: Source, index_date: date, settings: EvaluateSettings) -> list[Prepared]:
    """Both forms, on the same people. The hidden one is left out when it has nothing to score."""
    phecodes = read_phecodes(source, settings)
    too_long = {f"more than {MAX_EVENTS:,} events": F.col("n_events") > MAX_EVENTS}
    population = select(source, with_history(source, index_date), without_history() | too_long, index_date, settings)
    rows = population.rows
    diagnoses = Diagnoses.collect(rows, population.only(phecodes_up_to(source, index_date)))
    labels = label(rows, (presence_of(phecode, diagnoses, settings) for phecode in phecodes), settings)
    labels = require_targets(sampled(labels, settings), "phenotyping", settings)
    visible = Study("phenotyping", index_date, rows, labels, population.attrition)
    scored = [phecode for phecode in phecodes if phecode.target not in labels.skipped]
    hidden = _hidden_form(source, population, visible, scored, diagnoses, settings)
    if hidden is None:
        note = "The hidden form is left out: without its family's codes, no phecode keeps enough cases."
        return [Prepared(replace(visible, notes=[note]), population.histories)]
    return [Prepared(visible, population.histories), hidden]


def presence_of(phecode: Phecode, diagnoses: Diagnoses, settings: EvaluateSettings) -> Definition:
    record = diagnoses.of(phecode.target.id)
    is_case = record.n_dates > 0
    removals = diagnoses.other_sex(phecode, settings) | unconfirmed(is_case, record, settings)
    if settings.exclusions:
        removals["controls with a related phecode"] = diagnoses.any_by(phecode.exclusions, NEVER) & ~is_case
    return Definition(phecode.target, is_case, removals)


def without_families(histories: DataFrame, family_codes: DataFrame) -> DataFrame:
    """For each `part` of `family_codes`, the histories that hold any `code` of it, with those codes removed."""
    held = (
        histories.select("person_id", F.explode(F.array_distinct("codes")).alias("code"))
        .join(F.broadcast(family_codes), "code")
        .groupBy("person_id", "part")
        .agg(F.collect_set("code").alias("hidden"))
    )
    left = F.filter(F.arrays_zip("dates", "codes"), lambda event: ~F.array_contains("hidden", event["codes"]))
    return (
        histories.join(held, "person_id")
        .withColumn("left", left)
        .withColumns({"dates": F.col("left.dates"), "codes": F.col("left.codes")})
        .drop("left", "hidden")
    )


def _hidden_form(
    source: Source,
    population: Population,
    visible: Study,
    phecodes: Sequence[Phecode],
    diagnoses: Diagnoses,
    settings: EvaluateSettings,
) -> Prepared | None:
    """A vector depends on one history alone, so only the people who hold a family's codes are encoded again."""
    rows = population.rows
    families = sorted({phecode.family for phecode in phecodes})
    histories = source.keep(_changed_histories(source, population, families))
    summary = histories.select(
        "person_id", age_on(F.array_max("dates")).alias("age"), F.size(F.array_distinct("codes")).alias("n_codes")
    )
    found = collect(summary, limit=MAX_DIAGNOSES, what="histories with a hidden family", remedy=FEWER_PEOPLE)
    changes = found.sort_by("person_id").to_pandas()
    part, changes.index = np.divmod(changes.pop("person_id").to_numpy(), len(rows))
    changed = {families[number]: group for number, group in changes.groupby(part)}

    def definitions() -> Iterator[Definition]:
        for phecode in phecodes:
            target, is_case, removals, _ = presence_of(phecode, diagnoses, settings)
            emptied = rows.index.isin(changed[phecode.family].query("n_codes == 0").index)
            yield Definition(target, is_case, {**removals, "no code outside its family": emptied})

    labels = label(rows, definitions(), settings)
    if not labels.targets:
        return None
    earlier = visible.labels
    labels = replace(labels, attrition=earlier.attrition | labels.attrition, skipped=earlier.skipped | labels.skipped)
    family_of = pd.Series([phecode.family for phecode in phecodes if phecode.target not in labels.skipped])
    parts = [Part(np.flatnonzero(family_of == family), changed[family].query("n_codes > 0")) for family in families]
    study = replace(visible, task="phenotyping-hidden", labels=labels, hidden=parts)
    return Prepared(study, population.histories, histories.where(F.size("codes") > 0))


def _changed_histories(source: Source, population: Population, families: Sequence[str]) -> DataFrame:
    spark, size = population.histories.sparkSession, len(population.rows)
    parts = spark.createDataFrame(pa.table({"family": families, "part": np.arange(len(families))}))
    positions = spark.createDataFrame(pa.table({"person_id": population.rows["person_id"], "row": np.arange(size)}))
    family_codes = (
        source.read(PHECODE_MAP)
        .join(source.read(PHECODE), "phecode")
        .join(parts, "family")
        .select("part", F.concat_ws(":", "vocabulary_id", "code").alias("code"))
    )
    return (
        without_families(population.histories, family_codes)
        .join(positions, "person_id")
        .select((F.col("part") * size + F.col("row")).alias("person_id"), "birth_date", *TRAITS, "dates", "codes")
    )
