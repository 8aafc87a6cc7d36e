"""Whether a kit's subtypes come back at another site, in rows that may leave it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.multisite.results import tables
from phevec.analytics.multisite.results.site_result import Row
from phevec.analytics.multisite.results.tables import phecode_text, subtype_text
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.enrichment import ALPHA, holders_by_subtype
from phevec.analytics.subtypes.shown import ShownAnalysis
from phevec.warehouse.table import Table

TOO_FEW = "too few cases"


def subtype_rows(
    assigned: Analysis, refitted: Analysis | None, reference: pd.DataFrame | None, disclosure: Disclosure, horizon: int
) -> dict[Table, list[Row]]:
    """`reference` is the kit's `subtype_enrichment`. It and `refitted` are None at the site that made the kit."""
    disease = phecode_text(assigned.disease.phecode)
    markers = None if reference is None else reference[reference["disease"] == disease]
    partitions = {"assigned": assigned} | ({"refitted": refitted} if refitted else {})
    comorbidities = _one_per_family(assigned.enrichment, markers)
    facts = _matches(assigned, refitted, markers, disclosure) if refitted and markers is not None else {}
    profiles, enrichment, curves = [], [], []
    for partition, analysis in partitions.items():
        place, shown = {"disease": disease, "partition": partition}, ShownAnalysis(analysis, disclosure, horizon)
        profiles += [place | row | facts.get((partition, number), {}) for number, row in _profiles(shown)]
        enrichment += [place | row for row in _enrichment(analysis, comorbidities, disclosure)]
        curves += [place | row for row in _curves(shown)]
    return {tables.SUBTYPES: profiles, tables.SUBTYPE_ENRICHMENT: enrichment, tables.SUBTYPE_SURVIVAL: curves}


def match(one: Analysis, other: Analysis) -> list[tuple[int, int, float]]:
    """Pairs of subtypes with the correlation of their comorbidities, one to one and with the greatest sum."""
    first, second = (_excess_prevalence(analysis.enrichment) for analysis in (one, other))
    first, second = first.align(second, join="inner", axis=0)
    if len(first) < 3:
        return []
    with np.errstate(invalid="ignore", divide="ignore"):
        similarity = np.nan_to_num(np.corrcoef(first.T, second.T)[: first.shape[1], first.shape[1] :])
    pairs = zip(*linear_sum_assignment(similarity, maximize=True), strict=True)
    return [(first.columns[row], second.columns[column], float(similarity[row, column])) for row, column in pairs]


def _excess_prevalence(tests: pd.DataFrame) -> pd.DataFrame:
    """A row for each comorbidity and a column for each subtype. Odds ratios of rare ones would be mostly noise."""
    if tests.empty:
        return pd.DataFrame()
    excess = tests["n_with"] / tests["n_cases"] - tests["n_rest_with"] / tests["n_rest"]
    return tests.assign(excess=excess).pivot(index="comorbidity", columns="subtype", values="excess")


def _matches(
    assigned: Analysis, refitted: Analysis, markers: pd.DataFrame, disclosure: Disclosure
) -> dict[tuple[str, int], Row]:
    facts: dict[tuple[str, int], Row] = {}
    for own, other, similarity in match(assigned, refitted):
        here, there = assigned.subtype == own, refitted.subtype == other
        if disclosure.describes(min(here.sum(), there.sum())):
            overlap = disclosure.overlap(int((here & there).sum()), int((here ^ there).sum()))
            shared = {"profile_similarity": round(similarity, 2), "overlap": overlap}
            facts["assigned", own] = shared | {"match": subtype_text(other)}
            facts["refitted", other] = shared | {"match": subtype_text(own)}
    for number in range(1, assigned.mixture.count + 1):
        found = facts.setdefault(("assigned", number), {})
        if refitted.verdict.outcome == "too-few-cases" or not disclosure.describes((assigned.subtype == number).sum()):
            found["replicates"] = TOO_FEW
            continue
        found["markers_kept"] = _markers_kept(assigned.enrichment, markers, number)
        found["replicates"] = "yes" if _replicates(assigned, refitted, found) else "no"
    return facts


def _replicates(assigned: Analysis, refitted: Analysis, found: Row) -> bool:
    """A frozen mixture assigns any case to some subtype, so only the site's own fit can confirm one."""
    if assigned.mixture.count == 1:
        return refitted.verdict.flagged
    is_matched = found.get("profile_similarity", 0) >= tables.MIN_SIMILARITY
    is_matched &= found.get("overlap", 0) >= tables.MIN_OVERLAP
    return is_matched and not refitted.verdict.flagged and not found["markers_kept"] < tables.MIN_MARKERS_KEPT


def _markers_kept(tests: pd.DataFrame, markers: pd.DataFrame, number: int) -> float:
    """The share of the kit's enriched comorbidities that are commoner here too. A small site lacks power to test."""
    if tests.empty:
        return np.nan
    enriched = markers[(markers["subtype"] == subtype_text(number)) & (markers["direction"] == "enriched")]
    own = tests[(tests["subtype"] == number) & tests["comorbidity"].map(phecode_text).isin(enriched["comorbidity"])]
    return round((own["log_odds_ratio"] > 0).mean(), 2)


def _one_per_family(tests: pd.DataFrame, markers: pd.DataFrame | None) -> set[str]:
    """The kit's choice where it made one, and otherwise the phecode that best tells the subtypes apart."""
    if tests.empty:
        return set()
    chosen_before = tests["comorbidity"].map(phecode_text).isin(() if markers is None else markers["comorbidity"])
    ranked = tests.assign(later=~chosen_before).sort_values(["later", "p_value", "comorbidity"])
    return set(ranked.drop_duplicates("family")["comorbidity"])


def _profiles(shown: ShownAnalysis) -> Iterator[tuple[int, Row]]:
    analysis, tests = shown.analysis, list(shown.survival_tests.itertuples())
    shared: Row = {"disease_name": analysis.disease.name, "verdict": analysis.verdict.outcome}
    if overall := next((test for test in tests if test.test == "log-rank"), None):
        shared["log_rank_p"] = significant(overall.p_value, 1)
    hazards = {int(test.subtype): test for test in tests if test.test == "cox-pair"}
    for profile, size in zip(analysis.profiles.itertuples(), shown.cells.sizes(shown.sizes), strict=True):
        row = shared | {"subtype": subtype_text(profile.subtype), "label": profile.label, "n_cases": size}
        if test := hazards.get(profile.subtype):
            row["versus"] = subtype_text(int(test.versus))
            row["log_hazard_ratio"], row["log_hazard_ratio_se"] = test.log_hazard_ratio, test.standard_error
        yield profile.subtype, row


def _enrichment(analysis: Analysis, comorbidities: set[str], disclosure: Disclosure) -> Iterator[Row]:
    if analysis.enrichment.empty:
        return
    chosen = analysis.enrichment[analysis.enrichment["comorbidity"].isin(comorbidities)]
    for comorbidity, tests in chosen.groupby("comorbidity"):
        having, sizes = holders_by_subtype(tests)
        for test, is_allowed in zip(tests.itertuples(), disclosure.may_compare(having, sizes), strict=False):
            row: Row = {"direction": _direction(test, disclosure)}
            if is_allowed:
                cells = (test.n_with, test.n_cases - test.n_with, test.n_rest_with, test.n_rest - test.n_rest_with)
                row["log_odds_ratio"], row["log_odds_ratio_se"] = disclosure.log_ratio(
                    test.log_odds_ratio, test.standard_error, min(cells)
                )
            if is_allowed or row["direction"] != "neither":
                names = {"comorbidity": phecode_text(comorbidity), "comorbidity_name": test.comorbidity_name}
                yield {"subtype": subtype_text(test.subtype)} | names | row


def _direction(test: Any, disclosure: Disclosure) -> str:
    if test.q_value < ALPHA and disclosure.describes(min(test.n_cases, test.n_rest)):
        if test.log_odds_ratio > 0 and disclosure.describes(test.n_with):
            return "enriched"
        if test.log_odds_ratio < 0 and disclosure.describes(test.n_rest_with):
            return "depleted"
    return "neither"


def _curves(shown: ShownAnalysis) -> Iterator[Row]:
    for number, curve in shown.curves.items():
        yield from curve.assign(subtype=subtype_text(number)).to_dict("records")
