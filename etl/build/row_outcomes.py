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

USED = (KEPT, DUPLICATE, MERGED)
LEFT_OUT = (LATER, FORGOTTEN)
"""Left out on purpose, so no sign of a fault."""
BROKEN = (MALFORMED_ROW, NO_PERSON_ID, UNKNOWN_PERSON, SHARED_ID, NO_BIRTH_YEAR, NO_DATE, BACKWARDS)
IMPLAUSIBLE = (BEFORE_BIRTH, BEYOND_LIFE, AFTER_DEATH)
UNCODED = (NO_CODE, AMBIGUOUS, UNPROVEN)
