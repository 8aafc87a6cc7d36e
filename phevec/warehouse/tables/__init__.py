"""Every table of the warehouse, by name."""

from phevec.warehouse.tables import build, cohorts, embeddings, evaluation, external, jobs, subtypes

_GROUPS = (build, embeddings, external, evaluation, subtypes, cohorts, jobs)
TABLES = {table.name: table for group in _GROUPS for table in group.TABLES}
