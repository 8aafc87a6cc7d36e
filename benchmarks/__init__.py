"""Measurements of phevec, each beside its baseline in the same run."""
