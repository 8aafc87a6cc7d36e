import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from phevec.analytics.subtypes.trajectories import commonest_phecodes, trajectories
from tests.analytics.subtypes.planted import planted_cases


def test_the_anova_equals_statsmodels_on_the_cases_with_a_later_vector():
    cases, group = planted_cases()
    later = cases.later_vectors * (np.arange(len(cases)) % 5 > 0)[:, None]
    found = trajectories(cases.people, later, group + 1)
    assert len(found.followed) == 360
    frame = cases.people.assign(subtype=(group + 1).astype(str)).iloc[found.followed]
    for number, score in enumerate(PCA(3, svd_solver="full").fit_transform(later[found.followed]).T, start=1):
        expected = anova_lm(ols("y ~ subtype + onset_age + sex + race + site", frame.assign(y=score)).fit(), typ=2)
        ours = found.anova.query(f"component == {number}").set_index("term")
        assert len(ours) == 5
        np.testing.assert_allclose(ours["statistic"], expected["F"][ours.index], rtol=1e-6)
        np.testing.assert_allclose(ours["p_value"], expected["PR(>F)"][ours.index], rtol=1e-5)


def test_terms_that_cannot_be_told_apart_get_no_row():
    cases, group = planted_cases()
    found = trajectories(cases.people.assign(site=group.astype(str), race="a"), cases.later_vectors, group + 1)
    assert set(found.anova["term"]) == {"onset_age", "sex"}


def test_without_later_vectors_it_is_left_out_with_the_reason():
    cases, group = planted_cases()
    assert "after the landmark" in trajectories(cases.people, 0 * cases.later_vectors, group + 1).note


def test_a_parent_that_adds_nobody_gives_way_and_other_subtypes_are_counted_too():
    holders = {"250": [0, 1], "250.2": [0, 1], "401": [0, 1, 2, 4], "401.1": [0], "300": [3]}
    held = pd.DataFrame(
        [(case, code, code[:3]) for code, cases in holders.items() for case in cases],
        columns=["case", "phecode", "family"],
    )
    found = commonest_phecodes(held, np.array([1, 1, 1, 2, 2]), counted=np.array([True, True, True, True, False]))
    first = found.query("subtype == 1").sort_values("rank")
    assert first["comorbidity"].tolist() == ["401", "250.2", "401.1", "300"]
    assert first["n_with"].tolist() == [3, 2, 1, 0]
    assert found.query("subtype == 2 and comorbidity == '401'")[["n_with", "n_cases"]].values.tolist() == [[0, 1]]
