"""Delta tables: declared once, validated, then published together."""
