"""Validation of a kit on the people of one site."""
