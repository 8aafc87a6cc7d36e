"""The explorer's page. Each disease stays compressed until it is opened, so that hundreds fit in one file."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from phevec.analytics.pages.page import render
from phevec.analytics.subtypes.disclosure import Disclosure
from phevec.warehouse.manifest import Build

INDEX_COLUMNS = (
    *("phecode", "name", "build_id", "verdict", "flagged", "n_subtypes", "n_cases"),
    *("profile.label", "page", "page_cell_size"),
)


def explorer(rows: Sequence[Mapping[str, Any]], first: str, model_id: str, build: Build, min_cell_size: int) -> str:
    """`rows` hold the `INDEX_COLUMNS` of `subtype_result`. The phecode `first` is open, even without JavaScript."""
    rows = sorted(rows, key=lambda row: row["phecode"])
    drawn = [row for row in rows if row["page_cell_size"] >= min_cell_size]
    opened = next(row for row in drawn if row["phecode"] == first)
    return render(
        "subtypes/explorer/page.html",
        title="Disease subtypes",
        synthetic=build.synthetic,
        min_cell_size=min_cell_size,
        scripts=["subtypes/explorer/page.js"],
        model_id=model_id,
        build_id=build.build_id,
        diseases=[{**row, "packed": base64.b64encode(row["page"]).decode()} for row in drawn],
        withheld=[row["phecode"] for row in rows if row["page_cell_size"] < min_cell_size],
        blur=Disclosure(min_cell_size),
        first=first,
        opened=Markup(gzip.decompress(opened["page"]).decode()),
    )
