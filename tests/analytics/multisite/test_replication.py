from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.multisite.results.site_result import frame_of
from phevec.analytics.multisite.results.tables import SUBTYPE_ENRICHMENT, SUBTYPE_SURVIVAL, SUBTYPES
from phevec.analytics.multisite.validation.replication import subtype_rows
from phevec.analytics.subtypes.analysis import analyse
from phevec.analytics.subtypes.settings import SubtypeSettings
from tests.analytics.subtypes.planted import CATALOGUE, DISEASE, planted_cases

SETTINGS = SubtypeSettings(resamples=5, max_components=4)


def frames(*arguments):
    return {table: frame_of(table, rows) for table, rows in subtype_rows(*arguments, Disclosure(11), 10).items()}


@pytest.fixture(scope="module")
def at():
    """Gives the rows that a site with these cases would release."""
    home = analyse(DISEASE, planted_cases()[0], CATALOGUE, SETTINGS)
    frozen, markers = home.frozen("first", "map"), frames(home, None, None)[SUBTYPE_ENRICHMENT]

    def rows(cases):
        assigned, refitted = (analyse(DISEASE, cases, CATALOGUE, SETTINGS, 11, kit) for kit in (frozen, None))
        return frames(assigned, refitted, markers)

    return rows


def assigned(rows):
    return rows.query("partition == 'assigned'")


def test_subtypes_are_matched_by_their_comorbidities_and_not_by_their_numbers(at):
    found = at(planted_cases((120, 180, 260), seed=1)[0])
    subtypes = assigned(found[SUBTYPES])
    assert subtypes["match"].tolist() == ["subtype 3", "subtype 2", "subtype 1"]
    assert subtypes["replicates"].tolist() == ["yes"] * 3
    assert subtypes["n_cases"].tolist() == ["120", "180", "260"]
    assert subtypes["log_hazard_ratio"][1:].tolist() == pytest.approx(np.log([0.12 / 0.4, 0.03 / 0.4]), abs=0.35)
    assert set(found[SUBTYPE_SURVIVAL]["partition"]) == {"assigned", "refitted"}


def test_a_phecode_and_its_parent_are_never_both_released(at):
    listed = set(at(planted_cases(seed=2)[0])[SUBTYPE_ENRICHMENT]["comorbidity"])
    assert len(listed & {"PHECODE:198", "PHECODE:198.4"}) == 1


def test_a_site_with_one_cloud_of_cases_replicates_nothing(at):
    cases = planted_cases(seed=3)[0]
    cloud = replace(cases, vectors=3 * np.random.default_rng(0).normal(size=cases.vectors.shape))
    assert set(assigned(at(cloud)[SUBTYPES])["replicates"]) == {"no"}


def test_the_same_clusters_with_other_comorbidities_do_not_replicate(at):
    cases = planted_cases(seed=4)[0]
    swapped = cases.phecodes.replace({"phecode": {"428": "555", "555": "428"}})
    assert assigned(at(replace(cases, phecodes=swapped))[SUBTYPES])["replicates"].tolist() == ["yes", "no", "no"]


def test_a_subtype_of_four_people_leaves_no_trace_but_its_existence(at):
    found = at(planted_cases((200, 150, 4), seed=5)[0])
    subtypes = assigned(found[SUBTYPES])
    assert subtypes["n_cases"].tolist() == ["200", "hidden", "<11"]
    assert subtypes.iloc[2][["overlap", "log_hazard_ratio", "log_rank_p"]].isna().all()
    for table in (SUBTYPE_ENRICHMENT, SUBTYPE_SURVIVAL):
        assert "subtype 3" not in set(assigned(found[table])["subtype"])
    assert assigned(found[SUBTYPE_ENRICHMENT]).groupby("comorbidity")["log_odds_ratio"].count().max() == 1


@pytest.mark.parametrize("sizes", [(0,), (30, 30, 30)])
def test_too_few_cases_are_said_to_be_so(at, sizes):
    assert set(assigned(at(planted_cases(sizes)[0])[SUBTYPES])["replicates"]) == {"too few cases"}


def test_a_site_with_no_deaths_and_unknown_sex_still_replicates(at):
    found = at(planted_cases(seed=6, died=False, sex="unknown")[0])
    assert set(assigned(found[SUBTYPES])["replicates"]) == {"yes"}
    assert found[SUBTYPE_SURVIVAL].empty
    assert pd.isna(found[SUBTYPES]["log_hazard_ratio"]).all()
