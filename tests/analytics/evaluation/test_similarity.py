"""Neighbours against brute force, and the measures on a warehouse whose codes are independent but for one pair."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from phevec.analytics.evaluation.metrics.bootstrap import interval
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.similarity import deaths, diseases, neighbours
from phevec.analytics.evaluation.similarity.comparison import Similarity
from phevec.analytics.evaluation.similarity.measures import neighbour_risks, rarest_and_random
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import Unsupported
from phevec.histories import TRAITS
from phevec.modeling.methods.counts import CountEncoder, CountSettings
from phevec.modeling.model import Model
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from phevec.warehouse.database import connect
from phevec.warehouse.table import StoredRows

DAY, PEOPLE = date(2010, 6, 30), 2400
CODES = [f"{family}.{number}" for family in range(10, 16) for number in (1, 2)]
TWINS, LETHAL, RARE = ("20.1", "21.1"), "10.1", "30.1"
"""Twins always come together, and are a category of their own. The rare code has under 100 people."""
SETTINGS = EvaluateSettings(resamples=100)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("size", "count"), [(12, 10), (700, 3), (700, 50)])
def test_neighbours_are_those_of_a_full_sort_with_ties_to_the_earlier(form, size, count, monkeypatch):
    monkeypatch.setattr(neighbours, "_CANDIDATES_AT_ONCE", 300)
    monkeypatch.setattr(neighbours, "_QUERIES_AT_ONCE", 50)
    random = np.random.default_rng(size)
    # Four entries of one size make every cosine exact, so that ties are many.
    signs = random.permuted(np.tile([1, 1, 1, -1, 0, 0, 0], (size, 1)), axis=1)
    vectors = (signs * 2.0 ** random.integers(5, size=(size, 1))).astype(np.float32)
    queries, candidates = np.arange(0, size, 5), np.arange(1, size)
    cosines = np.where(queries[:, None] == candidates, -np.inf, signs[queries] @ signs[candidates].T)
    expected = candidates[np.argsort(-cosines, axis=1, kind="stable")[:, :count]]
    np.testing.assert_array_equal(neighbours.nearest(form(vectors), queries, candidates, count), expected)


def test_the_rarest_disease_is_the_patients_own_and_a_random_one_is_any_of_theirs():
    has = sparse.csr_array(np.tile([[1, 1, 0, 1], [0, 0, 0, 0]], (300, 1)))
    rarest, random = rarest_and_random(has, np.array([500, 200, 100, 300]), 250, seed=0)
    assert len(rarest.patient) == 250
    assert not (rarest.patient % 2).any()
    assert set(rarest.disease) == {1}
    assert np.bincount(random.disease) == pytest.approx([83, 83, 0, 83], rel=0.3)


def test_the_risk_among_neighbours_is_kaplan_meier():
    random = np.random.default_rng(0)
    days, dies = random.integers(1, 20, 51), random.random(51) < 0.3
    days[1:9], dies[1:9] = 20, False
    [risk] = neighbour_risks(np.ones((51, 2), np.float32), np.array([0]), np.arange(1, 51), days, dies)
    assert risk == pytest.approx(1 - kaplan_meier_estimator(dies[1:], days[1:])[1][-1])


@pytest.fixture(scope="module")
def data():
    random, codes = np.random.default_rng(0), [*CODES, *TWINS, RARE]
    has = random.random((PEOPLE, len(codes))) < [*[0.2] * len(CODES), 0.06, 0, 0.02]
    has[:, -2] = has[:, -3]
    person, code = np.nonzero(has)
    lives = np.ceil(random.exponential(np.where(has[:, CODES.index(LETHAL)], 1000, 20_000)))
    stays, ids = random.integers(500, 5000, PEOPLE), np.arange(PEOPLE)
    last = [DAY + timedelta(int(days)) for days in np.minimum(lives, stays)]
    phecodes = {"phecode": codes, "name": codes, "family": [one[:2] for one in codes]}
    columns = {
        "person": {"person_id": ids, "split": np.where(ids % 2, "test", "train"), "birth_date": date(1950, 1, 1)}
        | {"death_date": [day if dies else None for day, dies in zip(last, lives <= stays, strict=True)]}
        | dict.fromkeys((*TRAITS, "site"), "unknown"),
        "observation_period": {"person_id": ids, "start_date": date(2000, 1, 1), "end_date": last, "derived": False},
        "code_event": {"person_id": person, "event_date": DAY, "vocabulary_id": "V", "code": np.array(codes)[code]}
        | {"on_admission": False},
        "phecode": phecodes
        | {"category": ["twins" if one in TWINS else "independent" for one in codes], "sex": "both"}
        | {"exclusions": pa.array([[]] * len(codes), pa.list_(pa.string()))},
        "phecode_map": {"code": codes, "phecode": codes, "vocabulary_id": "V"},
    }
    with connect(lambda table: StoredRows([], table.names)) as db:
        tables = {}
        for name, values in columns.items():
            size = len(next(iter(values.values())))
            filled = {key: [one] * size if isinstance(one, str | date | bool) else one for key, one in values.items()}
            tables[name] = db.keep(pa.table(filled))
        yield StudyData(db).with_tables(**tables)


@pytest.fixture(scope="module")
def model():
    vocabulary = Vocabulary((UNKNOWN_NAME, *(f"V:{code}" for code in (*CODES, *TWINS, RARE))), (), {})
    encoder = CountEncoder(vocabulary, "binary")
    return type("Unmoved", (Model,), {"on_gpu": lambda self, _: self})(
        "counts", CountSettings(), vocabulary, encoder, None
    )


@pytest.fixture(scope="module")
def similarity(data):
    return Similarity(data, None, SETTINGS.model_copy(update={"sex_restrictions": False}))


@pytest.fixture(scope="module")
def draws(similarity, model):
    return similarity.measure(model)


def test_neighbours_share_a_disease_whose_codes_they_were_found_by(similarity, draws):
    for target in (diseases.RAREST, diseases.RANDOM):
        assert draws[target, None][0] > 0.7
    assert similarity.chance[diseases.RANDOM, "independent"][0] == pytest.approx(0.21, abs=0.02)


def test_hiding_a_family_gives_nothing_away_and_leaves_what_goes_with_it(similarity, draws):
    for target in (diseases.RAREST_HIDDEN, diseases.RANDOM_HIDDEN):
        assert draws[target, "independent"][0] == pytest.approx(similarity.chance[target, "independent"][0], abs=0.025)
        assert draws[target, "twins"][0] > 5 * similarity.chance[target, "twins"][0]


def test_a_phecode_of_too_few_people_is_no_disease(similarity):
    assert {one.target.id for one in similarity._diseases.diseases} == {*CODES, *TWINS}


def test_a_lethal_code_foretells_death_with_scikit_survivals_auroc(similarity, draws, model, monkeypatch):
    foretold, seen = similarity.deaths, []
    assert foretold.days == 1826
    assert interval(draws[deaths.DEATH, None]).lower > 0.75
    monkeypatch.setattr(deaths, "neighbour_risks", lambda *given: seen.append(neighbour_risks(*given)) or seen[0])
    found = foretold.auroc(model, np.ones((PEOPLE, 1), np.float32))
    size = len(similarity.study.rows)
    risks, days, dies = np.zeros(size), foretold._days[:size], foretold._dies[:size]
    risks[foretold._patients] = seen[0]
    ends = Surv.from_arrays(dies, days + 2.0 * ((days == 1826) & ~dies))
    assert found == pytest.approx(cumulative_dynamic_auc(ends, ends, risks, 1826.5)[0], abs=2e-4)


def test_a_model_does_not_differ_from_itself(similarity, draws):
    differences = [one for one in similarity.figures(draws, {"same": draws}) if one["kind"] == "difference"]
    assert [(one["value"], one["verdict"]) for one in differences] == [(0, "unclear")] * 5


def test_without_deaths_that_measure_is_skipped_and_without_diseases_the_task_is_refused(data):
    alive = data.with_tables(person=data.replaced["person"].select("* REPLACE (NULL::DATE AS death_date)"))
    assert "test deaths" in Similarity(alive, None, SETTINGS).study.labels.skipped[deaths.DEATH]
    with pytest.raises(Unsupported, match="a phecode that 100 people have"):
        Similarity(data, None, SETTINGS.model_copy(update={"phecodes": (RARE,)}))
