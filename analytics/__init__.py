"""Analyses of representations, as pure functions from arrays or frames to result tables."""
