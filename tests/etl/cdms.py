"""Small CDMs written as text, and the build's steps run on them without a warehouse."""

from dataclasses import dataclass, replace
from functools import cache
from textwrap import dedent

from pyspark.sql import functions as F

from phevec.etl.build.extract import Extract, extract, in_memory
from phevec.etl.build.measurements import RangeSource
from phevec.etl.phecodes.maps import load_map
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.reader import open_cdm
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
    found = (frame.select(*columns) if columns else frame).collect()
    plain = [tuple(value.isoformat() if hasattr(value, "isoformat") else value for value in row) for row in found]
    return sorted(plain, key=lambda row: [(value is None, value) for value in row])


@dataclass
class Extracted:
    found: Extract

    @property
    def audit(self):
        return self.found.audit

    @property
    def events(self):
        return self.found.derived.events.drop("value", "unit", "on_admission")

    @property
    def person_phecodes(self):
        return self.found.derived.person_phecodes.select("person_id", "phecode", "first_date", "n_dates")


@cache
def phecode_map(is_whole):
    whole = load_map(PhecodeSettings())
    return whole if is_whole else replace(whole, links=whole.links[:1])


def extracted(spark, location, *, as_of=None, forgotten=(), phecodes=False, range_source=None, **settings):
    settings = CdmSettings.parse({"location": str(location), **settings})
    with open_cdm(spark, settings) as cdm:
        erased = Forgotten().including(forgotten)
        options = {"as_of": as_of, "forgotten": erased, "range_source": range_source or RangeSource(F.lit(True))}
        return Extracted(extract(cdm, settings, phecode_map(phecodes), in_memory, **options))


def read(spark, location, table, *columns, **settings):
    with open_cdm(spark, CdmSettings.parse({"location": str(location), **settings})) as cdm:
        return rows(cdm.read(table), *columns)
