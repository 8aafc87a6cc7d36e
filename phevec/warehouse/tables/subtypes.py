"""Tables that `phevec subtypes` fills."""

from phevec.warehouse.table import Table

TABLES: tuple[Table, ...] = ()
