"""What each row of the CDM's person table says, read by itself."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.code_spelling import SEX_WORDS
from phevec.etl.sources.source import MALFORMED
from phevec.histories import UNKNOWN_TRAIT
from phevec.split import SplitSettings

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


def person_rows(rows: DataFrame, split: SplitSettings) -> DataFrame:
    """`rows` are marked `forgotten` or not."""
    stated = F.col("birth_datetime")
    year = F.coalesce(F.col("year_of_birth"), F.year(stated))
    year = F.when(year.between(1800, 9000), year).cast("int")
    month, day = F.col("month_of_birth"), F.col("day_of_birth")

    def on(month: Column | int, day: Column | int) -> Column:
        return F.concat(year, F.lit("-"), F.lit(month), F.lit("-"), F.lit(day)).try_cast("date")

    exact = F.coalesce(on(month, day), F.when(F.year(stated) == year, stated))
    return rows.select(
        "person_id",
        year.alias("year_of_birth"),
        F.coalesce(exact, on(month, 15), on(7, 1)).alias("birth_date"),
        F.coalesce(exact, on(month, 1), on(1, 1)).alias("earliest_birth"),
        _sex().alias("sex"),
        _named("race_concept_id", _RACES, _id_as_text("race_concept_id")).alias("race"),
        _named("ethnicity_concept_id", _ETHNICITIES, _id_as_text("ethnicity_concept_id")).alias("ethnicity"),
        F.coalesce(F.col("care_site_id").cast("string"), F.lit(UNKNOWN_TRAIT)).alias("site"),
        "death_datetime",
        split_of(F.col("person_id"), split).alias("split"),
        "forgotten",
        MALFORMED,
    )


def deprivation_rows(rows: DataFrame) -> DataFrame:
    # 3, 3.0 and 3,0 are one level.
    number = F.translate("level", ",", ".").try_cast("double")
    return rows.withColumn("level", F.coalesce(F.when(number % 1 == 0, number.try_cast("int").cast("string")), "level"))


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
