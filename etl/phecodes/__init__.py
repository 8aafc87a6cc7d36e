"""Phecode maps and category lists, and what they make of coded events."""
