"""People, their deaths and deprivation, and whether a dated row fits its person's life."""

from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from phevec.code_spelling import SEX_WORDS
from phevec.etl.build import row_outcomes
from phevec.etl.sources.source import MALFORMED
from phevec.histories import UNKNOWN_TRAIT
from phevec.split import SplitSettings

_OLDEST = 125
_DAYS_AFTER_DEATH = 60
# OMOP's own concepts, LOINC's answers as All of Us has them, and SNOMED's.
_SEXES = dict.fromkeys((8507, 45880669, 442985), "male") | dict.fromkeys((8532, 45878463, 442986), "female")
# Named here, not from CONCEPT, so that a trait is spelled alike at sites with and without a vocabulary.
_RACES = {
    8515: "Asian",
    8516: "Black or African American",
    8527: "White",
    8552: UNKNOWN_TRAIT,
    8557: "Native Hawaiian or Other Pacific Islander",
    8657: "American Indian or Alaska Native",
}
_ETHNICITIES = {38003563: "Hispanic or Latino", 38003564: "Not Hispanic or Latino"}


def judge_people(rows: DataFrame, as_of: date | None) -> DataFrame:
    """Each row of the CDM's person table, marked `forgotten` or not, with its outcome.

    Of several rows for one id, the same one always wins. Those who are left out on purpose have that as their
    `absence`, which becomes the outcome of all their rows in other tables.
    """
    stated = F.col("birth_datetime")
    year = F.coalesce(F.col("year_of_birth"), F.year(stated))
    year = F.when(year.between(1800, 9000), year).cast("int")
    month, day = F.col("month_of_birth"), F.col("day_of_birth")

    def on(month: Column | int, day: Column | int) -> Column:
        return F.concat(year, F.lit("-"), F.lit(month), F.lit("-"), F.lit(day)).try_cast("date")

    exact = F.coalesce(on(month, day), F.when(F.year(stated) == year, stated))
    people = rows.select(
        "person_id",
        year.alias("year_of_birth"),
        clipped(F.coalesce(exact, on(month, 15), on(7, 1)), as_of).alias("birth_date"),
        _sex().alias("sex"),
        _named("race_concept_id", _RACES, _id_as_text("race_concept_id")).alias("race"),
        _named("ethnicity_concept_id", _ETHNICITIES, _id_as_text("ethnicity_concept_id")).alias("ethnicity"),
        F.coalesce(F.col("care_site_id").cast("string"), F.lit(UNKNOWN_TRAIT)).alias("site"),
        "death_datetime",
        first_that_holds(
            {
                row_outcomes.MALFORMED_ROW: F.col(MALFORMED),
                row_outcomes.NO_PERSON_ID: F.isnull("person_id"),
                row_outcomes.NO_BIRTH_YEAR: year.isNull(),
            }
        ).alias("outcome"),
        first_that_holds(
            {
                row_outcomes.FORGOTTEN: F.col("forgotten"),
                row_outcomes.LATER: is_later(F.coalesce(exact, on(month, 1), on(1, 1)), as_of),
            }
        ).alias("absence"),
    )
    first = first_per_person(people, "birth_date", "sex", "race", "ethnicity", "site", "death_datetime", "absence")
    identity = F.struct("year_of_birth", "sex")
    winner = F.max(F.when(F.isnull("outcome"), identity)).over(Window.partitionBy("person_id"))
    another = (F.col("outcome") == row_outcomes.DUPLICATE) & (identity != winner)
    return first.withColumn("outcome", F.coalesce(F.when(another, row_outcomes.SHARED_ID), "outcome", "absence"))


def judge_deaths(rows: DataFrame, people: DataFrame, as_of: date | None) -> DataFrame:
    """The earliest death counts: any other choice would let a later record change an earlier build."""
    return first_per_person(judge_dated(rows, people.withColumn("death_date", F.lit(None).cast("date")), as_of), "date")


def judge_deprivation(rows: DataFrame, people: DataFrame) -> DataFrame:
    faults = {
        row_outcomes.MALFORMED_ROW: F.col(MALFORMED),
        row_outcomes.NO_PERSON_ID: F.isnull("person_id"),
        row_outcomes.UNKNOWN_PERSON: F.isnull("year_of_birth"),
        row_outcomes.NO_LEVEL: F.isnull("level"),
    }
    # 3, 3.0 and 3,0 are one level.
    number = F.translate("level", ",", ".").try_cast("double")
    level = F.coalesce(F.when(number % 1 == 0, number.try_cast("int").cast("string")), "level")
    judged = rows.join(people.select("person_id", "year_of_birth", "absence"), "person_id", "left").select(
        "person_id",
        level.alias("level"),
        F.coalesce("absence", first_that_holds(faults)).alias("outcome"),
    )
    return first_per_person(judged, "level")


def person_table(people: DataFrame, deaths: DataFrame, deprivation: DataFrame, as_of: date | None) -> DataFrame:
    """Join the deaths and levels that are kept to `people`. CDM 6.0 has the death in the person's own row."""
    own = F.col("death_datetime")
    usable = (F.year(own) >= F.col("year_of_birth")) & ~F.coalesce(is_later(own, as_of), F.lit(False))
    return (
        people.join(deaths.select("person_id", "date"), "person_id", "left")
        .join(deprivation.select("person_id", "level"), "person_id", "left")
        .withColumn("death_date", F.least("date", F.when(usable, own)))
        .withColumn("deprivation", F.coalesce("level", F.lit(UNKNOWN_TRAIT)))
        .drop("date", "level", "death_datetime", "outcome")
    )


def judge_dated(rows: DataFrame, people: DataFrame, as_of: date | None, *, within_life: bool = True) -> DataFrame:
    """Add to rows with a person_id and a `date` the outcome that these two decide."""
    age = F.col("age")
    reasons = {
        row_outcomes.MALFORMED_ROW: F.col(MALFORMED),
        row_outcomes.NO_PERSON_ID: F.isnull("person_id"),
        row_outcomes.NO_DATE: F.isnull("date") | ~is_in_calendar("date"),
        row_outcomes.LATER: is_later(F.col("date"), as_of),
        row_outcomes.UNKNOWN_PERSON: F.isnull("year_of_birth"),
    }
    if within_life:
        reasons |= {
            # Sites impute birthdays too, so only the year is trusted to rule an event out.
            row_outcomes.BEFORE_BIRTH: age < 0,
            row_outcomes.BEYOND_LIFE: age > _OLDEST,
            row_outcomes.AFTER_DEATH: is_after_death(F.col("date"), F.col("death_date")),
        }
    return (
        rows.join(people.select("person_id", "year_of_birth", "death_date", "absence"), "person_id", "left")
        .withColumn("age", F.year("date") - F.col("year_of_birth"))
        .withColumn("outcome", F.coalesce("absence", first_that_holds(reasons)))
        .drop("age", "year_of_birth", "death_date", "absence", MALFORMED)
    )


def first_that_holds(reasons: dict[str, Column]) -> Column:
    return F.coalesce(*(F.when(condition, reason) for reason, condition in reasons.items()))


def on_day(day: date) -> Column:
    """From text, since Java's own dates change calendar in 1582."""
    return F.lit(day.isoformat()).cast("date")


def is_in_calendar(column: str) -> Column:
    """Comparing days is much faster than computing each row's year."""
    return F.col(column).between(on_day(date.min), on_day(date.max))


def is_later(day: Column, as_of: date | None) -> Column:
    return day > F.lit(as_of).cast("date")


def clipped(day: Column, as_of: date | None) -> Column:
    return F.when(is_later(day, as_of), F.lit(as_of).cast("date")).otherwise(day)


def is_after_death(day: Column, death: Column) -> Column:
    """Results and bills still arrive for some weeks."""
    return F.datediff(day, death) > _DAYS_AFTER_DEATH


def first_per_person(rows: DataFrame, *order: str) -> DataFrame:
    """Of a person's usable rows, all but the first in this `order` become duplicates."""
    rank = F.row_number().over(Window.partitionBy("person_id", "outcome").orderBy(*map(F.asc_nulls_last, order)))
    return rows.withColumn("outcome", F.coalesce("outcome", F.when(rank > 1, row_outcomes.DUPLICATE)))


def _sex() -> Column:
    by_concept = (
        F.when(F.col(column).isin([concept for concept in _SEXES if _SEXES[concept] == sex]), sex)
        for column in ("sex_at_birth_concept_id", "gender_concept_id", "gender_source_concept_id")
        for sex in SEX_WORDS
    )
    # All of Us writes the question before the answer.
    text = F.regexp_replace(F.lower("gender_source_value"), "^(sexatbirth|genderidentity)_", "")
    by_text = (F.when(text.rlike(f"^({words})$"), sex) for sex, words in SEX_WORDS.items())
    return F.coalesce(*by_concept, *by_text, F.lit(UNKNOWN_TRAIT))


def _named(column: str, names: dict[int, str], otherwise: Column) -> Column:
    known = (F.when(F.col(column) == concept, name) for concept, name in names.items())
    return F.coalesce(*known, otherwise, F.lit(UNKNOWN_TRAIT))


def _id_as_text(column: str) -> Column:
    return F.when(F.col(column) != 0, F.col(column).cast("string"))


def split_of(person_id: Column, split: SplitSettings) -> Column:
    """`train`, `validation` or `test`, from the first 32 bits of the SHA-256 of `salt:person_id`."""
    digest = F.sha2(F.concat(F.lit(f"{split.salt}:"), person_id.cast("string")), 256)
    draw = F.conv(F.substring(digest, 1, 8), 16, 10).cast("double") / 2**32
    return F.when(draw < split.test, "test").when(draw < split.test + split.validation, "validation").otherwise("train")
