"""Representations of patients: how each is trained, stored and applied."""
