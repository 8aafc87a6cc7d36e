"""The columns that a package takes and gives."""

from typing import Any

from phevec.modeling.model import Model
from phevec.modeling.serving.request import HISTORY_COLUMNS, vector_column

COLUMNS: dict[str, Any] = HISTORY_COLUMNS | {
    "range_lows": ["any"],
    "range_highs": ["any"],
    "observed_from": "string",
    "admissions": ["string"],
    "discharges": ["string"],
    "visit_kinds": ["any"],
    "on_admission": ["any"],
    "cohort_ids": ["any"],
    "cohort_starts": ["string"],
    "cohort_ends": ["string"],
}
PARAMS: dict[str, str | list[str]] = {"tasks": [], "targets": []}

RISK: dict[str, Any] = {
    **dict.fromkeys(("task", "target", "name", "cohort", "index_date", "analysis_id", "reason"), "string"),
    "risk": "double",
}
_STRATUM = {"axis": "long", "stratum": "long", "label": "string", "score": "double", "is_stable": "boolean"}
SUBTYPE: dict[str, Any] = {
    **dict.fromkeys(("phecode", "name", "verdict", "onset_date", "landmark", "label", "reason"), "string"),
    "flagged": "boolean",
    "is_provisional": "boolean",
    "subtype": "long",
    "probability": "double",
    "probabilities": ["double"],
    "strata": [_STRATUM],
}


def outputs(model: Model) -> dict[str, Any]:
    scores = {"risks": [RISK], "subtypes": [SUBTYPE], "notes": ["string"]}
    return {"model_id": "string", "index_date": "string"} | scores | vector_column(model)
