"""The sizes of the yearly sequences and of the week-binned code matrix, as in the eMERGE study."""

MAX_YEAR_CODES = 250
LAST_AGE_WEEK = int(90 * 365.25) // 7
