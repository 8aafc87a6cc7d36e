"""Gather coded events into the one row per person that `Histories.from_arrow` reads."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.histories import TRAITS


def history_rows(events: DataFrame, people: DataFrame) -> DataFrame:
    """One row for each of `people` who has an event, with their split and any index_date.

    If any event has a `value`, the rows also have `values` and `units`.
    To leave out a split, a site, the time after a date or a family of codes, filter the arguments.
    """
    lists = {"dates": F.col("event_date"), "codes": F.concat_ws(":", "vocabulary_id", "code")}
    if "value" in events.columns and not events.where("value IS NOT NULL").isEmpty():
        lists |= {"values": F.col("value"), "units": F.col("unit")}
    event = F.struct(*(column.alias(name) for name, column in lists.items()))
    return (
        events.groupBy("person_id")
        .agg(F.collect_list(event).alias("events"))
        .join(people, "person_id")
        .select(
            "person_id",
            "split",
            "birth_date",
            *TRAITS,
            *({"index_date"} & set(people.columns)),
            *(F.col(f"events.{name}").alias(name) for name in lists),
        )
    )
