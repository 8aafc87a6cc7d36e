"""`phevec encode`: give people's vectors on any dates, from what was known by then."""

import logging
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa

from phevec.errors import SettingsError
from phevec.etl.sources.dated_people import Rows, dated_people
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike
from phevec.modeling.serving.dated_vectors import MAX_ROWS, cohort_entries, dated_vectors, save, summary, write_csv
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

ARGUMENTS: dict[str, dict] = {
    "rows": {"nargs": "?", "metavar": "FILE", "help": "text or Parquet, with the columns person_id and index_date"},
    "--cohort": {"type": "int", "metavar": "ID", "help": "encode each entry of a stored cohort instead"},
    "--model": {},
    "--out": {"metavar": "FILE", "help": "a .parquet or .csv file; default: CSV on standard output"},
}
IS_RECORDED = False

log = logging.getLogger(__name__)


def encode(
    site: SiteLike,
    rows: Rows | None = None,
    model: str | None = None,
    *,
    cohort: int | None = None,
    out: str | Path | None = None,
) -> pd.DataFrame:
    """One row for each of `rows`, in order: its `embedding` (a sparse model's `features`), or the `reason` for none.

    `rows` are up to a million pairs of a person_id and a date, or a pandas frame, Arrow table or file of them. A
    `cohort` gives its entries instead. `model` defaults to the champion of the site's method. `out` also saves them.
    """
    vectors = _encoded(site, rows, model, cohort, out)
    frame = vectors.to_pandas(maps_as_pydicts="strict", types_mapper={pa.int32(): pd.Int32Dtype()}.get)
    return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame


def command_line(
    site: Site, rows: str | None = None, model: str | None = None, cohort: int | None = None, out: str | None = None
) -> str | None:
    vectors = _encoded(site, rows, model, cohort, out)
    if out:
        return f"Wrote {Path(out).expanduser().resolve()}. {summary(vectors)}"
    write_csv(vectors, sys.stdout)
    log.info("%s", summary(vectors))
    return None


def _encoded(
    site: SiteLike, rows: Rows | None, model: str | None, cohort: int | None, out: str | Path | None
) -> pa.Table:
    if (rows is None) == (cohort is None):
        raise SettingsError("Give either people with dates, or a cohort.")
    if (file := Path(out).expanduser().resolve() if out else None) is not None:
        if file.suffix.lower() not in (".csv", ".parquet") or not file.parent.is_dir():
            raise SettingsError("--out must name a .parquet or .csv file, in a folder that exists.")
        if isinstance(rows, str | Path) and file == Path(rows).expanduser().resolve():
            raise SettingsError("--out would replace the file of people and dates. Name another.")
    context = Context(site)
    context.warehouse.require_unedited([PERSON, CODE_EVENT])
    with context.warehouse.connect() as db:
        asked = (
            dated_people(rows, context.site.cdm.date_order, MAX_ROWS) if cohort is None else cohort_entries(db, cohort)
        )
        vectors = dated_vectors(db, context.warehouse.build, context.model(model), asked)
    if file:
        save(vectors, file)
    return vectors
