"""Draw a section again from its row of `subtype_result`, where the stored one follows earlier rules of disclosure."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.explorer.section import Provenance, section
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.search import BicPoint, Evidence, Stability
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.survival import Survival
from phevec.analytics.subtypes.trajectories import Trajectories
from phevec.analytics.subtypes.verdict import Verdict
from phevec.warehouse.tables.subtypes import LISTS


def redrawn(row: Mapping[str, Any]) -> bytes:
    """The row holds no case's vector, so there is no map."""
    facts = {
        **row,
        "min_cell_size": row["page_cell_size"],
        "synthetic": False,
        "years_accumulate": False,
        "external_dates": None,
    }
    tests = _frame(row, "enrichment")
    divisions = [
        Stability(one["valley"], one["adjusted_rand"], [one["weakest_jaccard"]] * one["n_subtypes"])
        for one in row["stability"]
    ]
    analysis = Analysis(
        subtype=np.zeros(0, int),
        profiles=_frame(row, "profile"),
        associations=_frame(row, "association"),
        enrichment=tests.assign(family=[phecode.partition(".")[0] for phecode in tests["comorbidity"]]),
        outcomes=[],
        disease=Disease(row["phecode"], row["name"]),
        cases=Cases(pd.DataFrame(), pd.DataFrame(), np.zeros((0, 0)), np.zeros((0, 0))),
        settings=SubtypeSettings.model_validate_json(row["settings"]),
        mixture=Mixture.undivided(),
        evidence=Evidence([BicPoint(**one) for one in row["bic"]], divisions),
        verdict=Verdict(row["verdict"], row["reason"]),
        survival=Survival(_frame(row, "survival"), _frame(row, "survival_test"), row["survival_note"]),
        trajectories=Trajectories(anova=_frame(row, "anova"), note=row["trajectory_note"]),
        phecodes=_frame(row, "trajectory"),
        strata=None,
        axes=[],
    )
    return section(analysis, Provenance(**{field.name: facts[field.name] for field in fields(Provenance)}))


def _frame(row: Mapping[str, Any], name: str) -> pd.DataFrame:
    numbers = [column for column, kind in LISTS[name].items() if kind in ("int", "double")]
    rows = pd.DataFrame(row[name], columns=list(LISTS[name]))
    return rows.assign(**{column: pd.to_numeric(rows[column]) for column in numbers})
