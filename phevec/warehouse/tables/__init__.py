"""Every table of the warehouse, by name."""

from phevec.warehouse.tables import build, embeddings, evaluation, jobs, subtypes

TABLES = {table.name: table for group in (build, embeddings, evaluation, subtypes, jobs) for table in group.TABLES}
