"""The explorer's page. Each disease stays compressed until it is opened, so that hundreds fit in one file."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from phevec.analytics.pages.page import render
from phevec.analytics.subtypes.explorer.redrawing import redrawn
from phevec.analytics.subtypes.explorer.section import follows_current_rules
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication


def write_explorer(job: Publication, model_id: str, min_cell_size: int, first: str) -> Path | str:
    """From the model's published results. It returns a path, or a URL in an object store."""
    rows = job.db.sql(
        """SELECT phecode, name, build_id, verdict, flagged, n_subtypes, n_cases, profile, page, page_cell_size
        FROM {subtype_result} WHERE model_id = {model_id}""",
        model_id=model_id,
    )
    current = [_under_current_rules(job, model_id, row) for row in rows.to_dicts()]
    file = job.warehouse.explorer_page(model_id)
    is_external = job.manifest.is_external(model_id)
    file.write(explorer(current, first, model_id, job.build, min_cell_size, is_external=is_external).encode())
    return Path(file.path) if file.is_local else str(file)


def _under_current_rules(job: Publication, model_id: str, row: dict[str, Any]) -> dict[str, Any]:
    if follows_current_rules(row["page"]):
        return row
    query = "FROM {subtype_result} WHERE model_id = {model_id} AND phecode = {code}"
    (whole,) = job.db.sql(query, model_id=model_id, code=row["phecode"]).to_dicts()
    return row | {"page": redrawn(whole)}


def explorer(
    rows: Sequence[Mapping[str, Any]],
    first: str,
    model_id: str,
    build: Build,
    min_cell_size: int,
    *,
    is_external: bool = False,
) -> str:
    """`rows` are those of `subtype_result`. The phecode `first` is open, and its text and tables need no JavaScript."""
    drawn = {
        row["phecode"]: row
        for row in sorted(rows, key=lambda row: row["phecode"])
        if row["page_cell_size"] >= min_cell_size and follows_current_rules(row["page"])
    }
    return render(
        "subtypes/explorer/page.html",
        title="Disease subtypes",
        synthetic=build.synthetic,
        external=[model_id] * is_external,
        min_cell_size=min_cell_size,
        scripts=["subtypes/explorer/page.js"],
        interactive=True,
        model_id=model_id,
        build_id=build.build_id,
        diseases=[_listed(row) for row in drawn.values()],
        withheld=sorted({row["phecode"] for row in rows} - set(drawn)),
        first=first,
        opened=Markup(gzip.decompress(drawn[first]["page"]).decode() if first in drawn else ""),
    )


def _listed(row: Mapping[str, Any]) -> dict[str, Any]:
    sizes = [subtype["n_cases"] for subtype in row["profile"]]
    return {
        **row,
        "label": [subtype["label"] for subtype in row["profile"]],
        "parts": [*sizes, row["n_cases"] - sum(sizes)],
        "packed": base64.b64encode(row["page"]).decode(),
    }
