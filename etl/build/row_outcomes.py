"""What can become of a source row. In a frame, an `outcome` of null means that nothing has ruled the row out yet."""

KEPT = "kept"
DUPLICATE = "duplicate"
MERGED = "merged into another period"
LATER = "after the as-of date"
FORGOTTEN = "person erased on request"

MALFORMED_ROW = "more cells than the header"
NO_PERSON_ID = "unreadable person_id"
UNKNOWN_PERSON = "unknown person"
SHARED_ID = "person_id shared with another person"
NO_BIRTH_YEAR = "unreadable birth year"
NO_DATE = "unreadable date"
BACKWARDS = "ends before it starts"

BEFORE_BIRTH = "before birth"
BEYOND_LIFE = "over 125 years after birth"
AFTER_DEATH = "over 60 days after death"
PLACEHOLDER = "placeholder date"
DOUBTED_DEATH = "care goes on after this death"

NO_CODE = "no diagnosis or procedure code"
AMBIGUOUS = "ambiguous vocabulary"
FREE_TEXT = "text, not a code"
UNPROVEN = "only looks like a code"
UNCONFIRMED = "ruled out or only suspected"
HISTORY = "history, not a diagnosis"
NO_LEVEL = "no level"

OTHER_MEDS_ROWS = "other_meds_rows"
"""In an audit, stands for a table: the rows of a MEDS dataset that are no row of a CDM. They have these outcomes."""
JOINED = "joined to a person, visit or period"
NO_START = "ends what never started"
STATIC = "without a time, and no trait"
UNKNOWN_TRAIT = "unknown race or ethnicity"
NO_EVENT = "not a kind of event that is read"
NO_MEDS_CODE = "no code"

USED = (KEPT, DUPLICATE, MERGED, JOINED)
LEFT_OUT = (LATER, FORGOTTEN)
"""Left out on purpose, so no sign of a fault."""
BROKEN = (MALFORMED_ROW, NO_PERSON_ID, UNKNOWN_PERSON, SHARED_ID, NO_BIRTH_YEAR, NO_DATE, BACKWARDS)
IMPLAUSIBLE = (BEFORE_BIRTH, BEYOND_LIFE, AFTER_DEATH)
UNCODED = (NO_CODE, AMBIGUOUS, UNPROVEN)
