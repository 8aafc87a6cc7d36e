"""What was planted can be found again from the tables, by methods that know nothing of the simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize

PLANTED = pytest.mark.parametrize("phecode", ["153", "695.42"])


@pytest.fixture(scope="module")
def cases(read_synthetic, synthetic_people):
    return read_synthetic("truth/subtypes.parquet").join(synthetic_people, on="person_id")


@pytest.fixture(scope="module")
def years(synthetic_events):
    """Person-years in order, and which source codes each has, of those that at least 11 people have."""
    events = synthetic_events[synthetic_events.groupby("concept_id").person_id.transform("nunique") >= 11]
    grouped = events.groupby(["person_id", "year"])
    codes = sparse.csr_array((np.ones(len(events)), (grouped.ngroup(), pd.factorize(events.concept_id)[0])))
    return grouped.size().index.to_frame(index=False), codes.sign()


@pytest.fixture(scope="module")
def year_vectors(years):
    return normalize(
        TruncatedSVD(50, n_iter=2, random_state=0).fit_transform(TfidfTransformer().fit_transform(years[1]))
    )


@PLANTED
def test_the_cases_in_the_tables_are_the_planted_ones(phecode, cases, synthetic_phecodes, synthetic_people):
    dates = synthetic_phecodes[synthetic_phecodes.phecode == phecode].groupby("person_id").date
    planted = cases[cases.phecode == phecode].set_index("person_id")
    assert dates.min().to_dict() == planted.onset_date.to_dict()
    assert (dates.nunique() >= 2).mean() > 0.97
    assert 0.035 < len(planted) / len(synthetic_people) < 0.06


@PLANTED
def test_subtypes_show_in_the_history_up_to_the_onset_year(phecode, cases, years, year_vectors):
    index, planted = years[0], cases[cases.phecode == phecode].set_index("person_id")
    seen = index.year <= index.person_id.map(planted.onset_date.dt.year)
    means = pd.DataFrame(year_vectors[seen]).groupby(index.person_id[seen].to_numpy()).mean()
    found = GaussianMixture(3, n_init=3, random_state=0).fit_predict(PCA(8, random_state=0).fit_transform(means))
    assert adjusted_rand_score(planted.subtype[means.index], found) > 0.9


@PLANTED
def test_each_listed_comorbidity_marks_its_subtype(phecode, cases, synthetic_phecodes, synthetic_truth):
    planted = cases[cases.phecode == phecode].set_index("person_id")
    seen = synthetic_phecodes[synthetic_phecodes.year <= synthetic_phecodes.person_id.map(planted.onset_date.dt.year)]
    share = pd.crosstab(seen.person_id, seen.phecode).gt(0).groupby(planted.subtype).mean()
    for name, subtype in synthetic_truth["diseases"][phecode]["subtypes"].items():
        listed = share[subtype["comorbidities"]]
        assert listed.shape[1] >= 5
        assert (listed.loc[name] > listed.drop(name).max() + 0.2).all()


@PLANTED
def test_subtypes_die_in_the_stated_order(phecode, cases, synthetic_truth):
    planted = cases[cases.phecode == phecode]
    days_at_risk = (planted.end - planted.onset_date).dt.days.groupby(planted.subtype).sum()
    hazard = planted.groupby("subtype").death.count() / days_at_risk
    worst, middle, best = hazard[synthetic_truth["diseases"][phecode]["hazard_order"]]
    assert worst > 1.4 * middle
    assert middle > 1.4 * best


@PLANTED
def test_subtype_is_unrelated_to_site(phecode, cases):
    planted = cases[cases.phecode == phecode]
    assert stats.chi2_contingency(pd.crosstab(planted.subtype, planted.care_site_id)).pvalue > 0.001


def test_two_years_of_one_person_resemble_each_other(years, year_vectors):
    pairs = years[0].sample(frac=1, random_state=0).groupby("person_id").head(2).sort_values("person_id")
    first, second = (
        year_vectors[pairs.index[pairs.duplicated("person_id", keep=False)]].reshape(-1, 2, 50).swapaxes(0, 1)
    )
    same, different = (first * second).sum(axis=1), (first * np.roll(second, 1, axis=0)).sum(axis=1)
    assert roc_auc_score([1] * len(same) + [0] * len(different), np.concatenate([same, different])) > 0.85


def test_new_codes_of_next_year_are_predictable_beyond_frequency(years):
    index, codes = years
    followed = (index.person_id.diff(-1) == 0) & (index.year.diff(-1) == -1) & (index.year > 2015)
    held_out = index.person_id % 16 == 0
    train, test = np.flatnonzero(followed & ~held_out), np.flatnonzero(followed & held_out)

    def new_codes(rows):
        return codes[rows + 1] - codes[rows + 1].multiply(codes[rows])

    # Codes that the person had in any earlier year are left out, so that no relapse counts as a prediction.
    history = pd.DataFrame(codes[np.flatnonzero(held_out)].astype(np.int8).toarray(), index.index[held_out])
    had = history.groupby(index.person_id).cummax().loc[test].to_numpy() > 0
    gained = (codes[test + 1].toarray() > 0) & ~had

    def recall_at_10(scores):
        top = np.argpartition(np.where(had, np.inf, -scores), 10)[:, :10]
        return np.take_along_axis(gained, top, axis=1).sum() / gained.sum()

    transitions = (codes[train].T @ new_codes(train)).toarray() / (codes[train].sum(axis=0)[:, None] + 50)
    assert recall_at_10(codes[test] @ transitions) > 1.15 * recall_at_10(new_codes(train).sum(axis=0))


def test_conditions_have_their_own_ages(synthetic_phecodes, synthetic_people):
    rows = synthetic_phecodes
    age = (rows.year - rows.person_id.map(synthetic_people.year_of_birth)).groupby(rows.phecode).median()
    ear_infection, miscarriage, diabetes, dementia = age[["381.1", "634", "250.2", "290.1"]]
    assert ear_infection < 10 < 20 < miscarriage < 40 < 50 < diabetes < 72 < dementia


def test_heart_failure_brings_emergencies_admissions_and_death(read_synthetic, synthetic_phecodes, synthetic_people):
    people, rows = synthetic_people, synthetic_phecodes
    elderly = people[people.year_of_birth.between(1935, 1955) & (people.end >= "2020")]
    ill = elderly.index.isin(rows.person_id[(rows.phecode == "428") & (rows.year < 2020)])
    visits = read_synthetic("visit_occurrence").query("visit_start_date >= '2020'")
    years_at_risk = (elderly.end - pd.Timestamp("2020")).dt.days / 365.25
    outcomes = {
        "emergency": visits.person_id[visits.visit_concept_id.isin([9203, 262])],
        "admission": visits.person_id[visits.visit_concept_id.isin([9201, 262])],
        "death": elderly.index[elderly.death.notna()],
    }
    for name, ids in outcomes.items():
        with_it, without = (ids.isin(elderly.index[group]).sum() / years_at_risk[group].sum() for group in (ill, ~ill))
        assert with_it > 1.5 * without, name


def test_sites_differ_in_age_and_in_how_much_they_code(synthetic_events, synthetic_people):
    people = synthetic_people.assign(events=synthetic_events.person_id.value_counts())
    by_site = people.groupby("care_site_id")[["year_of_birth", "events"]].mean()
    assert np.ptp(by_site.year_of_birth) > 15
    assert by_site.events.max() > 1.1 * by_site.events.min()
