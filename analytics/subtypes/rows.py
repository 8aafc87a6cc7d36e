"""An analysis as the rows of the warehouse's tables."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd
import pyarrow as pa

from phevec.analytics.subtypes.analysis import Analysis
from phevec.warehouse.tables.subtypes import LISTS

_ARROW_TYPES = {"int": pa.int32(), "double": pa.float64(), "string": pa.string(), "boolean": pa.bool_()}


def result_row(analysis: Analysis, facts: Mapping[str, Any]) -> pa.Table:
    """One row of `subtype_result`. `facts` has the columns that only the job knows."""
    divisions = [
        asdict(division) | {"n_subtypes": len(division.jaccard), "weakest_jaccard": min(division.jaccard)}
        for division in analysis.evidence.divisions
    ]
    lists = {
        "profile": analysis.profiles,
        "bic": pd.DataFrame(analysis.evidence.bic),
        "stability": pd.DataFrame(divisions),
        "association": analysis.associations,
        "enrichment": analysis.enrichment,
        "survival": analysis.survival.curves,
        "survival_test": analysis.survival.tests,
        "anova": analysis.trajectories.anova,
        "trajectory": analysis.phecodes,
    }
    values = {
        "phecode": analysis.disease.phecode,
        "name": analysis.disease.name,
        "verdict": analysis.verdict.outcome,
        "flagged": analysis.verdict.flagged,
        "reason": analysis.verdict.reason,
        "n_subtypes": analysis.mixture.count,
        "settings": analysis.settings.model_dump_json(),
        "n_described": len(analysis.cases),
        "survival_note": pa.scalar(analysis.survival.note, pa.string()),
        "trajectory_note": pa.scalar(analysis.trajectories.note, pa.string()),
        **facts,
    }
    return pa.table(
        {name: [value] for name, value in values.items()}
        | {name: _one_list(rows, LISTS[name]) for name, rows in lists.items()}
    )


def _one_list(rows: pd.DataFrame, fields: Mapping[str, str]) -> pa.ListArray:
    """NaN, and a field that no row has, become null."""
    columns = [
        pa.array(rows[name], _ARROW_TYPES[kind], from_pandas=True)
        if name in rows
        else pa.nulls(len(rows), _ARROW_TYPES[kind])
        for name, kind in fields.items()
    ]
    return pa.ListArray.from_arrays([0, len(rows)], pa.StructArray.from_arrays(columns, list(fields)))
