"""Gather coded events into the one row per person that `Histories.from_arrow` reads."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.histories import TRAITS


def history_rows(events: DataFrame, people: DataFrame) -> DataFrame:
    """One row for each of `people` who has an event, with their split.

    To leave out a split, a site, the time after a date or a family of codes, filter the arguments.
    """
    event = F.struct(F.col("event_date"), F.concat_ws(":", "vocabulary_id", "code").alias("code"))
    return (
        events.groupBy("person_id")
        .agg(F.collect_list(event).alias("events"))
        .join(people, "person_id")
        .select(
            "person_id",
            "split",
            "birth_date",
            *TRAITS,
            F.col("events.event_date").alias("dates"),
            F.col("events.code").alias("codes"),
        )
    )
