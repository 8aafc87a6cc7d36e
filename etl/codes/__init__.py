"""Recovering the vocabulary and code of each event."""
