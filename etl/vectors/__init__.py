"""A file of vectors that were made elsewhere: reading it, and judging each of its rows."""
