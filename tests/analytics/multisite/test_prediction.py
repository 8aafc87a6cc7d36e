from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.probes.frozen import Origin
from phevec.analytics.evaluation.tasks.study import Part
from phevec.analytics.multisite.results.site_result import frame_of
from phevec.analytics.multisite.results.tables import PREDICTION
from phevec.analytics.multisite.validation.prediction import ExternalSettings, ProbeValidation
from tests.analytics.evaluation.studies import COUNTS, INDEX_DATE, MODEL, QUICK, planted, study_of

EXTERNAL = ExternalSettings(**QUICK.model_dump() | {"min_test_cases": 20})


def validated(rows, matrices, cases, frozen):
    settings = EXTERNAL if frozen else QUICK
    found = ProbeValidation(study_of(rows, cases, settings), frozen, settings, Disclosure(11), not frozen, "svd")
    found.run([matrices[MODEL]], [matrices[COUNTS]])
    return found


def table(found):
    return frame_of(PREDICTION, found.rows()[PREDICTION]).set_index(["people", "probe", "target"]).sort_index()


@pytest.fixture(scope="module")
def frozen():
    facts = dict.fromkeys(("model_id", "analysis_id", "build_id", "phecode_map_hash", "task"), "home")
    return validated(*planted(), None).refitted(Origin(**facts, index_date=INDEX_DATE, settings=QUICK))


def test_frozen_probes_are_scored_as_they_came_on_everyone(frozen):
    rows, matrices, cases = planted(seed=1)
    found = table(validated(rows, matrices, cases, frozen)).loc["everyone", "frozen", "PHECODE:in-vector"]
    logits = frozen.only(("in-vector",)).logits(rows, matrices[MODEL])
    assert found["auroc"] == round(roc_auc_score(cases["in-vector"], logits), 3)
    assert 0 <= int(found["n_cases"]) - cases["in-vector"].sum() < 10


def test_recalibration_mends_the_risks_and_keeps_the_ranking(frozen):
    overconfident = replace(frozen, fitted=frozen.fitted._replace(weights=3 * frozen.fitted.weights))
    found = table(validated(*planted(seed=1), overconfident)).xs(("test", "PHECODE:in-vector"), level=(0, 2))
    assert found.loc["frozen", "calibration_slope"] == pytest.approx(1 / 3, abs=0.1)
    assert found.loc["recalibrated", "calibration_slope"] == pytest.approx(1, abs=0.2)
    assert found.loc["recalibrated", "auroc"] == found.loc["frozen", "auroc"]


def test_refitting_recovers_what_differs_at_the_site(frozen):
    rows, matrices, cases = planted(seed=1)
    found = table(validated(rows, matrices | {MODEL: matrices[MODEL][:, ::-1].copy()}, cases, frozen)).loc["test"]
    assert found.loc[("frozen", "PHECODE:in-vector"), "auroc"] < 0.6
    assert found.loc[("refitted", "PHECODE:in-vector"), "gain_over_counts"] > 0.2
    assert found.loc[("refitted", "PHECODE:in-counts"), "gain_over_counts"] < -0.2


def test_in_the_hidden_form_each_target_reads_its_own_changed_rows(frozen):
    rows, matrices, cases = planted(seed=1)
    few = {"in-counts": cases["in-counts"] & (np.cumsum(cases["in-counts"]) <= 25), "in-vector": cases["in-vector"]}
    study, changed = study_of(rows, few, EXTERNAL), rows[["age", "n_codes"]]
    study = replace(study, hidden=[Part(np.array([0]), changed[:10]), Part(np.array([1]), changed)])

    def aurocs(second):
        found = ProbeValidation(study, frozen, EXTERNAL, Disclosure(11), False, "svd")
        vectors, counts = matrices[MODEL], matrices[COUNTS]
        found.run([vectors, vectors[:10], second], [counts, counts[:10], counts])
        assert ("test", "refitted", "PHECODE:in-counts") not in table(found).index
        return table(found).xs(("test", "PHECODE:in-vector"), level=(0, 2))["auroc"][["frozen", "refitted"]]

    assert (aurocs(matrices[MODEL]) > 0.75).all()
    assert (aurocs(matrices[MODEL][::-1].copy()) < 0.62).all()


def test_a_target_with_few_cases_or_none_has_no_row_and_one_with_some_is_only_frozen(frozen):
    rows, matrices, cases = planted(seed=1)
    first = np.arange(len(rows))
    cases |= {"noise": first < 0, "in-age": first < 7, "in-counts": first < 25}
    found = table(validated(rows.assign(sex="unknown"), matrices, cases, frozen))
    assert set(found.loc["everyone", "frozen"].index) == {"PHECODE:in-vector", "PHECODE:in-counts"}
    assert set(found.loc["test"].index.get_level_values("target")) == {"PHECODE:in-vector"}
