"""Spark SQL to DuckDB's, by Spark's rules for names and types, so that DuckDB is left nothing to decide."""
