"""Whom a kept probe may score: people like those it was fitted on, by what is known on the index date."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks import outcomes
from phevec.analytics.evaluation.tasks.phecodes import phecodes_up_to
from phevec.analytics.evaluation.tasks.population import reason_to_remove, with_follow_up, with_history
from phevec.analytics.evaluation.tasks.source import Source
from phevec.warehouse.tables.build import OBSERVATION_PERIOD, PHECODE

SCORED_TASKS = ("onset", "outcomes", "phenotyping", "phenotyping-hidden")
_RECENT_DAYS = 365


class ToScore(NamedTuple):
    people: DataFrame
    """With the columns that `Covariates` reads."""
    ruled_out: DataFrame
    """The pairs of person_id and target that get no risk."""


def to_score(
    source: Source, task: str, targets: Sequence[str], index_date: date, settings: EvaluateSettings
) -> ToScore:
    has_code = F.col("n_codes").isNotNull()
    alive = F.coalesce(F.col("death_date") > F.lit(index_date), F.lit(True))
    if task == "outcomes":
        eligible = reason_to_remove(outcomes.ineligible(index_date, settings.outcomes)).isNull()
        candidates = outcomes.with_conditions(source, index_date, settings.outcomes)
        people = source.keep(_still_observed(source, candidates.where(has_code & alive & eligible), index_date))
        return ToScore(people, outcomes.ruled_out(source, people, index_date, settings.outcomes))
    if task == "onset":
        everyone = _still_observed(source, with_follow_up(source, index_date).where(alive), index_date)
    else:
        everyone = with_history(source, index_date)
    people = source.keep(everyone.where(has_code))
    phecodes = source.read(PHECODE)
    wanted = phecodes.where(F.col("phecode").isin(list(targets))).withColumnRenamed("phecode", "target")
    restricted = wanted.where((F.col("sex") != "both") & F.lit(settings.sex_restrictions))
    other_sex = restricted.select("target", F.when(F.col("sex") == "male", "female").otherwise("male").alias("sex"))
    ruled_out = people.join(F.broadcast(other_sex), "sex").select("person_id", "target")
    if task == "phenotyping":
        return ToScore(people, ruled_out)
    if task == "onset":
        related = F.array_append("exclusions", F.col("target")) if settings.exclusions else F.array("target")
        barring = wanted.select("target", F.explode(related).alias("phecode"))
    else:
        # A record with no code of the family is its own hidden form, and these are the people who may be undiagnosed.
        barring = wanted.select("target", "family").join(phecodes, "family").select("target", "phecode")
    diagnosed = phecodes_up_to(source, index_date).join(F.broadcast(barring), "phecode").select("person_id", "target")
    return ToScore(people, ruled_out.union(diagnosed))


def _still_observed(source: Source, people: DataFrame, index_date: date) -> DataFrame:
    """Those in an observation period on the index date.

    Many CDMs end each period at the last contact, so few reach the present. There, the last year counts.
    """
    index, year_before = F.lit(index_date), F.lit(index_date - timedelta(_RECENT_DAYS))
    recent = source.read(OBSERVATION_PERIOD).where((F.col("start_date") <= index) & (F.col("end_date") > year_before))
    holds_index = F.col("end_date") >= index
    n_holding, n_recent = recent.agg(F.count_if(holds_index), F.count_distinct("person_id")).collect()[0]
    return people.join(recent.where(holds_index) if 2 * n_holding >= n_recent else recent, "person_id", "semi")
