"""OHDSI cohorts, from a template, a query or a file."""
