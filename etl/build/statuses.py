"""What a condition's status says: that it is unconfirmed, or that it was known on admission."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from phevec.etl.codes.cells import UNCONFIRMED

# To be diagnosed by a procedure, and preliminary as CDM 5.4 and 5.3 have it.
_UNCONFIRMED_CONCEPTS = (32892, 32899, 4033240)
# Admission and referral diagnoses, each also as primary and secondary; CDM 5.3's admitting; present on admission.
_ADMISSION_CONCEPTS = (32890, 32901, 32907, 32905, 32904, 32910, 4203942, 46236988)
_PRESENT = "(poa|present (on|at) admission)( ind| indicator| flag)?"
_ADMITTING = "(admission|admitting|admit|referral|referring)( diagnosis| dx)?|(aufnahme|einweisungs)diagnose"
# The whole text must match: "POA: N" and "not present on admission" hold the same words.
_ON_ADMISSION = (
    "^((primary|principal|secondary) )?((diagnosis|dx|condition) )?"
    f"(y|yes|(y |yes )?{_PRESENT}( y| yes| true)?|{_ADMITTING})$"
)
_AFTER_ADMISSION = rf"^(n|no)$|\bnot {_PRESENT}|{_PRESENT} (n|no|false)\b"


def is_unconfirmed() -> Column:
    status = F.replace(F.lower("status"), F.lit("_"), F.lit(" "))
    return F.col("status_concept_id").isin(*_UNCONFIRMED_CONCEPTS) | status.rlike(UNCONFIRMED)


def is_on_admission() -> Column:
    """Never null. A status that may mean either is false, which hides the diagnosis during its stay."""
    words = F.trim(F.regexp_replace(F.lower("status"), "[^a-z0-9]+", " "))
    by_concept = F.coalesce(F.col("status_concept_id").isin(*_ADMISSION_CONCEPTS), F.lit(False))
    return F.when(words.rlike(_ON_ADMISSION), True).when(words.rlike(_AFTER_ADMISSION), False).otherwise(by_concept)
