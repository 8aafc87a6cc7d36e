"""`phevec import-vectors`: register a file of vectors made elsewhere, to evaluate, search and subtype them."""

import re
from collections.abc import Sequence

from phevec.errors import NotReady, SettingsError
from phevec.etl.vectors.columns import ColumnChoice
from phevec.etl.vectors.reader import Source, VectorReader
from phevec.etl.vectors.staging import ImportedVectors, stage_external
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.methods import METHODS
from phevec.modeling.serving.pruning import RemovedVectors, remove_external
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location
from phevec.warehouse.tables.build import PERSON

ARGUMENTS: dict[str, dict] = {
    "vectors": {"nargs": "?", "metavar": "FILE", "help": "Parquet, CSV or TSV, or a folder: person, date and vector"},
    "--name": {"metavar": "NAME", "required": True, "help": "what --model calls them"},
    "--person-column": {"metavar": "COLUMN", "help": "default: person_id or subject_id"},
    "--date-column": {"metavar": "COLUMN", "help": "the last day that a vector saw; default: such as prediction_time"},
    "--vector-column": {
        "dest": "vector_columns",
        "action": "append",
        "metavar": "COLUMN",
        "help": "one with lists, the start of numbered ones, or each in turn; default: such as embedding",
    },
    "--max-age-days": {"type": "int", "metavar": "N", "help": "use no vector that is older than this at an index date"},
    "--remove": {"action": "store_true", "help": "delete NAME, or NAME/VERSION, and its subtypes"},
}

_MAX_AGE_DAYS = 36_525


def import_vectors(
    site: SiteLike = "site.toml",
    vectors: Source | None = None,
    *,
    name: str,
    person_column: str | None = None,
    date_column: str | None = None,
    vector_columns: Sequence[str] = (),
    max_age_days: int | None = None,
    remove: bool = False,
) -> ImportedVectors | RemovedVectors:
    """Store `vectors`, a file, a folder, a pandas frame or an Arrow table, as the next version of `name`."""
    if (vectors is None) != remove:
        raise SettingsError("Give either a file of vectors, or --remove.")
    name = name.lower()
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}(/\d{1,9})?" if remove else r"[a-z][a-z0-9_-]{0,39}", name):
        raise SettingsError("--name must be a letter and up to 39 more letters, digits, - or _.")
    if name.partition("/")[0] in METHODS:
        raise SettingsError(f"{name} is one of phevec's own methods. Give the vectors another name.")
    if not 0 <= (max_age_days or 0) <= _MAX_AGE_DAYS:
        raise SettingsError(f"--max-age-days must lie between 0 and {_MAX_AGE_DAYS:,}.")
    context = Context(site)
    site = context.site
    with context.publishing("import-vectors") as job:
        if vectors is None:
            if not (named := [one for one in job.manifest.stored_external if name in (one.name, one.model_id)]):
                raise NotReady(f"No imported vectors are called {name}. `phevec status` lists them.")
            return remove_external(job, named)
        job.require_unedited([PERSON])
        columns = [vector_columns] if isinstance(vector_columns, str) else vector_columns
        reader = VectorReader(vectors, ColumnChoice(person_column, date_column, columns))
        forgotten = Forgotten.of_site(Location.plain(site.forgotten), job.warehouse.forgotten_file)
        imported = stage_external(job, name, reader, forgotten, site.cdm.date_order, max_age_days, site.min_cell_size)
        job.publish()
    return imported
