"""The part of the site file that every layer reads. Each layer adds its own, and `Site` has them all."""

from pydantic import Field

from phevec.settings import Place, Settings, SparkSettings
from phevec.split import SplitSettings


class WarehouseSettings(Settings):
    warehouse: Place = "warehouse"
    """Folder of the Delta tables, or an s3:// URL. It holds patient data."""
    min_cell_size: int = Field(11, ge=1)
    """Fewest people behind a token of a model, or behind a count in a report."""
    forgotten: Place = "forgotten.json"
    """The site's own copy of who was erased, which keeps them out of a new warehouse too."""
    split: SplitSettings = Field(default_factory=dict)  # type: ignore[assignment]
    spark: SparkSettings = Field(default_factory=dict)  # type: ignore[assignment]
