"""A package's files: all that scoring needs besides the model. None is a pickle, and none has a person's row."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.formats import require_format
from phevec.warehouse.tables.build import MEASUREMENT_RANGE, PHECODE, PHECODE_MAP

FORMAT_VERSION = 1
TABLES = (PHECODE, PHECODE_MAP, MEASUREMENT_RANGE)
_DESCRIPTION = "package.json"


class Description(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    model_id: str
    names: dict[str, str]
    """Of each target and disease."""
    cohorts: dict[int, str]
    """The name of each study's target."""
    unbuilt: tuple[str, ...]
    """Of DRUG and LAB, those that the warehouse has no event of."""
    n_probes: int
    diseases: tuple[str, ...]


@dataclass(frozen=True)
class Package:
    description: Description
    probes: list[Probes]
    """A task has several where its served risks come from different evaluations."""
    subtypes: dict[str, FrozenSubtypes]
    tables: Mapping[str, pa.Table]

    def to_files(self) -> dict[str, bytes]:
        files = {_DESCRIPTION: self.description.model_dump_json(indent=2).encode()}
        files |= {f"probes/{number}.safetensors": one.to_bytes() for number, one in enumerate(self.probes)}
        files |= {f"subtypes/{number}.json": one.to_bytes() for number, one in enumerate(self.subtypes.values())}
        for name, rows in self.tables.items():
            pq.write_table(rows, sink := pa.BufferOutputStream(), compression="zstd")
            files[f"{name}.parquet"] = sink.getvalue().to_pybytes()
        return files

    @classmethod
    def load(cls, folder: Path, dimension: int) -> Self:
        found = Description.model_validate_json((folder / _DESCRIPTION).read_bytes())
        require_format("The package", found.format_version, FORMAT_VERSION)
        probes = [(folder / f"probes/{number}.safetensors").read_bytes() for number in range(found.n_probes)]
        subtypes = {
            disease: FrozenSubtypes.from_bytes((folder / f"subtypes/{number}.json").read_bytes(), disease, dimension)
            for number, disease in enumerate(found.diseases)
        }
        tables = {table.name: pq.ParquetFile(folder / f"{table.name}.parquet").read() for table in TABLES}
        return cls(found, list(map(Probes.from_bytes, probes)), subtypes, tables)
