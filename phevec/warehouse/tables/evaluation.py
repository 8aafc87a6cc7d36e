"""Tables that `phevec evaluate` fills."""

from phevec.warehouse.table import Table

TABLES: tuple[Table, ...] = ()
