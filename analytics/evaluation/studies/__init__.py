"""`phevec study`: put a question, report on it, and check it on later people."""
