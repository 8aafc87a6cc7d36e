"""When each year is an independent random draw, nothing can predict onset."""

from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pytest

from phevec.analytics.evaluation.comparison.compare import Contender
from phevec.analytics.evaluation.report.findings import StudyFindings
from phevec.analytics.evaluation.tasks.index_date import NEVER, day_of
from phevec.analytics.evaluation.tasks.onset import onset_of
from phevec.analytics.evaluation.tasks.phecodes import Diagnoses, Phecode
from phevec.analytics.evaluation.tasks.study import Study, Target, label
from phevec.modeling.methods import METHODS
from phevec.modeling.training.in_memory import MemoryCorpus
from tests.analytics.evaluation.studies import DEMOGRAPHICS, INDEX_DATE, QUICK, compared, people
from tests.modeling.methods.corpora import fit
from tests.modeling.methods.test_contract import TINY
from tests.people import histories_of

PEOPLE, CODES = 2400, 16
# Each code is its own phecode, and is related to the next three.
PHECODES = [
    Phecode(Target(str(code), "", ""), exclusions=tuple(str((code + step) % CODES) for step in (1, 2, 3)))
    for code in range(CODES)
]


@cache
def events():
    random = np.random.default_rng(0)
    person, year, code = np.nonzero(random.random((PEOPLE, 3, CODES)) < 0.1)
    day = [
        date(2018 + offset, month, 15) for offset, month in zip(year, random.integers(1, 13, len(year)), strict=True)
    ]
    found = pd.DataFrame({"person_id": person, "phecode": code.astype(str), "date": day})
    return found[found["person_id"].isin(found["person_id"][found["date"] <= INDEX_DATE])]


@cache
def histories(up_to):
    seen = events()[events()["date"] <= up_to]
    pairs = seen.assign(pair=list(zip(seen["date"].astype(str), "ICD9CM:" + seen["phecode"], strict=True)))
    return histories_of(pairs.groupby("person_id")["pair"].agg(list).to_dict())


@cache
def study(exclusions):
    n_codes = events()[events()["date"] <= INDEX_DATE].groupby("person_id")["phecode"].nunique()
    rows = people(len(n_codes), person_id=n_codes.index, n_codes=n_codes.values, followed=True, observed_until=NEVER)
    first = events().groupby(["person_id", "phecode"])["date"].agg(["min", "size"]).reset_index()
    diagnoses = Diagnoses(rows, first.assign(first_day=first["min"].map(day_of), n_dates=first["size"]))
    settings = QUICK.model_copy(update={"exclusions": exclusions})
    definitions = (onset_of(phecode, rows, diagnoses, INDEX_DATE, settings) for phecode in PHECODES)
    return Study("onset", INDEX_DATE, rows, label(rows, definitions, settings), [])


def mean_auroc(method, *, up_to=INDEX_DATE, exclusions=False):
    """The model learns from training people's later years too, as in a real build."""
    contender, matrices = DEMOGRAPHICS, {}
    if method != "demographics":
        whole = histories(date.max)
        corpus = MemoryCorpus({name: [whole.take(study(False).split(name)[:400])] for name in ("train", "validation")})
        encoder, _ = fit(method, corpus, **TINY.get(method, {}))
        contender = Contender(method, f"{method}/1", method)
        matrices[contender] = encoder.encode(corpus.vocabulary.tokenize(histories(up_to)))
    return StudyFindings(compared(study(exclusions), matrices)[0]).get(contender, "summary", "mean_auroc")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_at_chance(method):
    found = mean_auroc(method)
    assert found.n_targets == CODES
    assert 0.46 < found.lower < 0.5 < found.upper < 0.54


def test_exclusion_ranges_do_not_create_a_signal():
    found = mean_auroc("counts", exclusions=True)
    assert found.lower < 0.5 < found.upper


def test_a_vector_that_saw_the_next_year_would_be_caught():
    assert mean_auroc("counts", up_to=date.max).lower > 0.9
