from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy import stats

from phevec.histories import FollowUp
from phevec.modeling.methods.timeline.network import Targets, TimelineEncoder, TimelineObjective
from phevec.modeling.methods.timeline.reading import CONTEXTS, TIMINGS
from phevec.modeling.methods.timeline.tasks import TrainingTasks
from phevec.modeling.model import Model
from phevec.modeling.serving.occlusion import code_effects, cosine_to
from phevec.modeling.training.in_memory import MemoryCorpus
from phevec.modeling.vocabulary import Vocabulary
from tests.modeling.methods.corpora import day, fit
from tests.people import histories_of

DISEASES = {
    "250": ("ICD9CM:250.00", "ICD9CM:250.02", "ICD10CM:E11.9"),
    "362": ("ICD9CM:362.01", "ICD9CM:362.02", "ICD10CM:H35.0"),
    "495": ("ICD9CM:493.90", "ICD9CM:493.00", "ICD10CM:J45.9"),
    "476": ("ICD9CM:477.9", "ICD9CM:477.0", "ICD10CM:J30.9"),
    "465": ("ICD9CM:465.9", "ICD9CM:465.8", "ICD10CM:J06.9"),
}
MAP = {code: [f"PHECODE:{phecode}"] for phecode, codes in DISEASES.items() for code in codes}


def people(count, seed):
    """Diabetes brings eye disease two years on, and asthma rhinitis. Anybody catches a cold. All in ICD-9."""
    random = np.random.default_rng(seed)
    courses = [
        zip((2010, 2012, 2011), (*random.permutation([("250", "362"), ("495", "476")])[0], "465"), strict=True)
        for _ in range(count)
    ]
    return histories_of(
        {
            n: [(day(year, random.integers(300)), DISEASES[one][random.integers(2)]) for year, one in course]
            for n, course in enumerate(courses)
        }
    )


@cache
def model():
    batches = {split: [people(count, seed)] for seed, (split, count) in enumerate({"train": 300, "test": 60}.items())}
    vocabulary = Vocabulary.fit(batches["train"], 11, "lineage", MAP)
    settings = {"width": 16, "dimension": 4, "layers": 1, "batch_size": 60, "learning_rate": 0.02, "epochs": 20}
    encoder, journal = fit("timeline", MemoryCorpus(batches, vocabulary=vocabulary), **settings)
    return Model("timeline", None, vocabulary, encoder, None), journal.figures


def test_a_vocabulary_of_lineages_counts_each_person_once_under_each_ancestor():
    records = {n: [(day(2010), f"ICD9CM:250.0{n % 3}"), (day(2011), "ICD9CM:250.00")] for n in range(12)}
    vocabulary = Vocabulary.fit([histories_of(records)], 11, "lineage", MAP)
    assert vocabulary.names[1:] == ("ICD9CM:250", "ICD9CM:250.0", "ICD9CM:250.00", "PHECODE:250")
    assert set(vocabulary.people[1:]) == {12}
    codes = ("ICD9CM:250.00", "ICD9CM:250.13", "ICD10CM:E11.9", "ICD10CM:J45.9")
    assert list(map(vocabulary.reading, codes)) == ["itself", "parent", "phecode", "unknown"]


@pytest.mark.parametrize("unseen", ["ICD10CM:E11.9", "ICD9CM:250.13"])
def test_a_code_that_training_never_saw_lies_with_its_own_disease(unseen):
    codes = (unseen, "ICD9CM:250.00", "ICD9CM:493.90")
    vectors = model()[0].encode(histories_of({n: [(day(2010, 99), code)] for n, code in enumerate(codes)}))
    to_diabetes, to_asthma = np.linalg.norm(vectors[1:] - vectors[0], axis=1)
    assert to_diabetes < 0.8 * to_asthma


def test_it_finds_hidden_and_coming_diagnoses_better_than_their_frequency_does():
    figures = model()[1]
    for name in ("test_hidden_code_recall", "test_new_code_recall"):
        assert figures[name] > figures[f"{name}_most_frequent"]


def test_the_code_that_makes_two_people_alike_has_the_largest_effect():
    one, other = (histories_of({1: [(day(2010), code), (day(2011), "ICD9CM:465.9")]}) for code in DISEASES["250"][:2])
    effects = code_effects(model()[0], one, cosine_to(model()[0].encode(other)[0])).set_index("code")["effect"]
    assert effects["ICD9CM:250.00"] > max(effects["ICD9CM:465.9"], 0.2)


def batch_of(events, follow_up, source_ends=("2100-01-01", "2100-01-01")):
    person = histories_of(dict.fromkeys(range(200), events))
    days = [np.full((200, 1), np.datetime64(value).astype(int)) for value in (*follow_up, *source_ends)]
    person = replace(person, follow_up=FollowUp(days[0][:, 0].astype(float), *days[1:3], days[3][:, 0], days[4][:, 0]))
    tasks = TrainingTasks.of(model()[0].vocabulary, 100)
    return tasks, *next(tasks.batches(person, 200, 0, np.random.default_rng(0)))


def named(tasks, cells):
    names = [*(tasks.vocabulary.names[token] for token in tasks.tokens), "death"]
    return {names[cell % len(tasks)] for cell in cells.tolist()}


def test_what_is_hidden_or_still_to_come_is_never_among_the_inputs():
    events = [
        (day(2010), "ICD9CM:250.00"),
        (day(2010), "ICD9CM:465.9"),
        (day(2011, 9), "ICD9CM:250.02"),
        (day(2012), "ICD9CM:362.01"),
    ]
    tasks, inputs, targets = batch_of(events, ("2013-06-01", "2010-01-01", "2013-06-01"))
    tokens = np.split(inputs.tokens.numpy(), inputs.token_starts[1:].numpy())
    seen = {
        person * len(tasks) + target
        for person, code in zip(inputs.person.tolist(), inputs.code, strict=True)
        for target in tasks.target_of[tokens[code]]
        if target >= 0
    }
    assert named(tasks, targets.hidden_cells) == {"PHECODE:250", "PHECODE:362", "PHECODE:465"}
    assert named(tasks, targets.event_cells) == {"PHECODE:362", "death"}
    assert seen.isdisjoint(torch.cat([targets.hidden_cells, targets.event_cells + 200 * len(tasks)]).tolist())


def test_what_happens_after_observation_ends_is_censored():
    events = [(day(2010), "ICD9CM:250.00"), (day(2014), "ICD9CM:362.01")]
    _, _, targets = batch_of(events, ("2016-01-01", "2010-01-01", "2012-01-01"))
    assert not len(targets.event_cells)
    assert 0 < targets.followed_years.min() <= targets.followed_years.max() < 1.01


@pytest.mark.parametrize(
    ("source_ends", "seen", "most_years"),
    [
        (("2011-12-31", "2020-12-31"), {"death"}, [1, 5]),
        (("2020-12-31", "2011-12-31"), {"PHECODE:362"}, [5, 1]),
    ],
)
def test_diagnoses_and_death_are_each_censored_where_their_own_source_ends(source_ends, seen, most_years):
    events = [(day(2010), "ICD9CM:250.00"), (day(2014), "ICD9CM:362.01")]
    tasks, _, targets = batch_of(events, ("2016-01-01", "2010-01-01", "2016-01-01"), source_ends)
    assert named(tasks, targets.event_cells) == seen
    assert targets.followed_years.max(dim=0).values.tolist() == pytest.approx(most_years, abs=0.01)


def test_the_onset_loss_is_the_likelihood_of_censored_exponential_times():
    objective = TimelineObjective(
        TimelineEncoder(3, TIMINGS, CONTEXTS, 4, 0, 0), torch.tensor([-1.0, 0.5, 0.0, 0.2]), 0, (0, 1)
    )
    rates, none = objective.onset_head.bias.exp().tolist(), torch.empty(0)
    # Followed for four years: the first target comes after 1.5, the second never, and the third was there already.
    # Death is followed for six.
    followed = torch.tensor([[4.0, 6.0]])
    targets = Targets(none, none, none, torch.tensor([2]), torch.tensor([0]), torch.tensor([1.5]), followed)
    expected = -stats.expon.logpdf(1.5, scale=1 / rates[0]) - stats.expon.logsf(4, scale=1 / rates[1])
    expected -= stats.expon.logsf(6, scale=1 / rates[3])
    assert objective._onset_loss(torch.zeros(1, 4), targets).item() == pytest.approx(expected, rel=1e-5)
