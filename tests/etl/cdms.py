"""Small CDMs written as text, and the build's steps run on them without a warehouse."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from textwrap import dedent

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

from phevec.etl.build.extract import ABOUT_PEOPLE, Extract, extract
from phevec.etl.build.measurements import RangeSource
from phevec.etl.phecodes.maps import load_map
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.reader import open_cdm
from phevec.split import SplitSettings
from phevec.warehouse.database import arrow_schema
from phevec.warehouse.forgotten import Forgotten

SMALLEST = {
    "person": "person_id,year_of_birth\n1,1950\n",
    "condition_occurrence": "person_id,condition_start_date,condition_source_value\n1,2020-01-15,E11.9\n",
}


def write_tables(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return folder


def rows(frame, *columns):
    """Sorted tuples, with dates as text."""
    if isinstance(frame, pa.Table):
        found = zip(*frame.select(columns or frame.column_names).to_pydict().values(), strict=True)
    else:
        found = (frame.select(*columns) if columns else frame).collect()
    plain = [tuple(value.isoformat() if hasattr(value, "isoformat") else value for value in row) for row in found]
    return sorted(plain, key=lambda row: [(value is None, value) for value in row])


@dataclass
class Extracted:
    found: Extract

    @property
    def audit(self):
        return self.found.audit

    @cached_property
    def tables(self):
        parts = {table.name: [arrow_schema(table).empty_table()] for table in ABOUT_PEOPLE}
        for name, file in self.found.derived.files.select("name", "file").dropna().collect():
            parts[name].append(pq.read_table(pa.BufferReader(file)).cast(parts[name][0].schema))
        return {name: pa.concat_tables(found) for name, found in parts.items()}

    @property
    def events(self):
        return self.tables["code_event"].drop_columns(["value", "unit", "on_admission"])

    @property
    def person_phecodes(self):
        return self.tables["person_phecode"]


@cache
def phecode_map(is_whole):
    whole = load_map(PhecodeSettings())
    return whole if is_whole else replace(whole, links=whole.links[:1])


def extracted(spark, location, *, as_of=None, forgotten=(), phecodes=False, range_source=None, **settings):
    settings = CdmSettings.parse({"location": str(location), **settings})
    with open_cdm(spark, settings) as cdm:
        erased = Forgotten().including(forgotten)
        options = {"as_of": as_of, "forgotten": erased, "range_source": range_source or RangeSource(F.lit(True))}
        return Extracted(extract(cdm, settings, phecode_map(phecodes), split=SplitSettings(), **options))


def read(spark, location, table, *columns, **settings):
    with open_cdm(spark, CdmSettings.parse({"location": str(location), **settings})) as cdm:
        return rows(cdm.read(table), *columns)
