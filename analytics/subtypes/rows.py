"""An analysis as the rows of the warehouse's tables."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd
import pyarrow as pa

from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.groups import Groups
from phevec.warehouse.tables.subtypes import LISTS, STRATUM_LISTS

_ARROW_TYPES = {"int": pa.int32(), "double": pa.float64(), "string": pa.string(), "boolean": pa.bool_()}


def result_row(analysis: Analysis, facts: Mapping[str, Any]) -> pa.Table:
    """One row of `subtype_result`. `facts` has the columns that only the job knows."""
    divisions = [
        asdict(division) | {"n_subtypes": len(division.jaccard), "weakest_jaccard": min(division.jaccard)}
        for division in analysis.evidence.divisions
    ]
    lists = _lists_of(analysis) | {
        "bic": pd.DataFrame(analysis.evidence.bic),
        "stability": pd.DataFrame(divisions),
        "survival": analysis.survival.curves,
        "survival_test": analysis.survival.tests,
        "anova": analysis.trajectories.anova,
        "trajectory": analysis.phecodes,
    }
    by_axis = {axis.number: _lists_of(axis) | {"axis": pd.DataFrame([vars(axis)])} for axis in analysis.axes}
    strata = {name: _stacked(own[name].assign(axis=axis) for axis, own in by_axis.items()) for name in STRATUM_LISTS}
    if not len(analysis.cases):
        lists["profile"] = pd.DataFrame()
    values = {
        "phecode": analysis.disease.phecode,
        "name": analysis.disease.name,
        "verdict": analysis.verdict.outcome,
        "flagged": analysis.verdict.flagged,
        "reason": analysis.verdict.reason,
        "n_subtypes": len(lists["profile"]),
        "settings": analysis.settings.model_dump_json(),
        "n_described": len(analysis.cases),
        "survival_note": pa.scalar(analysis.survival.note, pa.string()),
        "trajectory_note": pa.scalar(analysis.trajectories.note, pa.string()),
        **facts,
    }
    return pa.table(
        {name: [value] for name, value in values.items()}
        | {"outcomes": pa.array([[one.outcome for one in analysis.cases.outcomes]], pa.list_(pa.string()))}
        | {name: _one_list(rows, LISTS[name]) for name, rows in lists.items()}
        | {
            f"stratum_{name}": _one_list(rows.rename(columns={"subtype": "stratum"}), STRATUM_LISTS[name])
            for name, rows in strata.items()
        }
    )


def _lists_of(groups: Groups) -> dict[str, pd.DataFrame]:
    """Those that subtypes and strata both have."""
    return {
        "profile": groups.profiles,
        "association": groups.associations,
        "enrichment": groups.enrichment,
        "outcome": _stacked(one.risks.assign(**one.heading) for one in groups.outcomes),
        "outcome_test": pd.DataFrame([one.heading | vars(one.added_value) for one in groups.outcomes]),
    }


def _stacked(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [part.dropna(axis=1, how="all") for part in parts if len(part)]
    return pd.concat(filled) if filled else pd.DataFrame()


def _one_list(rows: pd.DataFrame, fields: Mapping[str, str]) -> pa.ListArray:
    """NaN, and a field that no row has, become null."""
    columns = [
        pa.array(rows[name], _ARROW_TYPES[kind], from_pandas=True)
        if name in rows
        else pa.nulls(len(rows), _ARROW_TYPES[kind])
        for name, kind in fields.items()
    ]
    return pa.ListArray.from_arrays([0, len(rows)], pa.StructArray.from_arrays(columns, list(fields)))
