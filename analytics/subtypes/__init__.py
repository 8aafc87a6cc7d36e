"""Subtypes within one disease."""
