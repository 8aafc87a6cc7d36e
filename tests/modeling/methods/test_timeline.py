from dataclasses import replace
from datetime import date
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score

from phevec.histories import FollowUp, Histories
from phevec.modeling.methods.timeline.adaptation import adapt
from phevec.modeling.methods.timeline.encoder import HistoryEncoder
from phevec.modeling.methods.timeline.network import Targets, TimelineEncoder, TimelineObjective
from phevec.modeling.methods.timeline.reading import CONTEXTS, TIMINGS
from phevec.modeling.methods.timeline.results import Scales, features
from phevec.modeling.methods.timeline.settings import TimelineSettings
from phevec.modeling.methods.timeline.tasks import TrainingTasks
from phevec.modeling.methods.timeline.training import surveyed
from phevec.modeling.model import Model
from phevec.modeling.serving.occlusion import code_effects, cosine_to
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from phevec.modeling.vocabulary import Vocabulary
from tests.modeling.methods.corpora import day, fit
from tests.people import histories_of, history_table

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
    settings = {"width": 16, "dimension": 12, "layers": 1, "batch_size": 60, "learning_rate": 0.01, "epochs": 30}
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
    tasks = TrainingTasks.of(model()[0].vocabulary, 100, Scales.restore({}))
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
    coming = targets.followed[targets.event_cells // len(tasks)] * len(tasks) + targets.event_cells % len(tasks)
    assert seen.isdisjoint(torch.cat([targets.hidden_cells, coming]).tolist())


def test_what_happens_after_observation_ends_is_censored():
    events = [(day(2010), "ICD9CM:250.00"), (day(2014), "ICD9CM:362.01")]
    _, _, targets = batch_of(events, ("2016-01-01", "2010-01-01", "2012-01-01"))
    assert not len(targets.event_cells)
    assert 0 < targets.followed_years.min() <= targets.followed_years.max() < 2.01


@pytest.mark.parametrize(
    ("source_ends", "seen", "most_years"),
    [
        (("2011-12-31", "2020-12-31"), {"death"}, [2, 6]),
        (("2020-12-31", "2011-12-31"), {"PHECODE:362"}, [6, 2]),
    ],
)
def test_diagnoses_and_death_are_each_censored_where_their_own_source_ends(source_ends, seen, most_years):
    events = [(day(2010), "ICD9CM:250.00"), (day(2014), "ICD9CM:362.01")]
    tasks, _, targets = batch_of(events, ("2016-01-01", "2010-01-01", "2016-01-01"), source_ends)
    assert named(tasks, targets.event_cells) == seen
    assert targets.followed_years.max(dim=0).values.tolist() == pytest.approx(most_years, abs=0.01)


def test_the_onset_loss_is_the_likelihood_of_censored_exponential_times():
    objective = TimelineObjective(TimelineEncoder(3, TIMINGS, CONTEXTS, 4, 4, 0, 0), 4, 0)
    objective.onset_head.bias.data = torch.tensor([-2.0, -0.5, -1.0, -0.8])
    rates, none = objective.onset_head.bias.exp().tolist(), torch.empty(0)
    # Followed for four years: the first target comes after 1.5, the second never, and the third was there already.
    # Death is followed for six.
    followed = torch.tensor([[4.0, 6.0]])
    targets = Targets(*[none] * 5, torch.tensor([2]), torch.tensor([0]), torch.tensor([1.5]), followed)
    expected = -stats.expon.logpdf(1.5, scale=1 / rates[0]) - stats.expon.logsf(4, scale=1 / rates[1])
    expected -= stats.expon.logsf(6, scale=1 / rates[3])
    assert objective._onset_loss(torch.zeros(1, 4), targets).item() == pytest.approx(expected, rel=1e-5)


def test_the_hidden_code_loss_and_its_gradient_are_those_of_weighted_cross_entropy():
    objective = TimelineObjective(TimelineEncoder(3, TIMINGS, CONTEXTS, 4, 4, 0, 0), 3, 0)
    objective.hidden_head.weight.data = torch.linspace(-2, 2, 12).view(3, 4)
    objective.hidden_weights.copy_(torch.tensor([2.0, 1.0, 0.5]))
    states, odds = torch.linspace(-1, 3, 8).view(2, 4).requires_grad_(), torch.tensor([-1.0, 0.5])
    found = objective._hidden_loss(states, Targets(torch.tensor([0, 0]), torch.tensor([2, 4]), odds, *[None] * 6))
    expected = torch.nn.functional.binary_cross_entropy_with_logits(
        objective.hidden_head(states) + odds[:, None],
        torch.tensor([[0.0, 0, 1], [0, 1, 0]]),
        torch.tensor([[0, 1, 0.5], [2, 1, 0.5]]),
        reduction="sum",
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, states)[0] for loss in (found, expected)))


def with_results(records, **columns):
    """`records` has each person's (date, code, value, unit)."""
    table = history_table({n: [event[:2] for event in events] for n, events in enumerate(records)})
    for name, place, kind in (("values", 2, pa.float64()), ("units", 3, pa.string())):
        table = table.append_column(name, pa.array([[one[place] for one in own] for own in records], pa.list_(kind)))
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values))
    return Histories.from_arrow(table)


def interviewed(count, seed):
    """An old diagnosis, and a test at one interview. Only death is observed after it, and a high result brings it."""
    random, interview = np.random.default_rng(seed), np.datetime64("2010-12-31").astype(int)
    scores = random.normal(size=count)
    people = with_results(
        [
            [(day(1970), DISEASES["495"][n % 2], None, None), ("2010-12-31", "LAB:1.NORMAL", 50 + 10 * score, "mg")]
            for n, score in enumerate(scores)
        ]
    )
    death = np.ceil(interview + random.exponential(3650 * np.exp(-1.5 * scores)))
    ends = np.minimum(death, interview + 3650)
    days = (np.full(count, value) for value in (interview, np.inf))
    return replace(
        people, follow_up=FollowUp(np.where(death == ends, death, np.inf), 0 * ends[:, None], ends[:, None], *days)
    )


def death_hazards(**settings):
    batches = {"train": [interviewed(600, 0)]}
    corpus = MemoryCorpus(batches, vocabulary=Vocabulary.fit(batches["train"], 11, "lineage", MAP))
    encoder, _ = fit("timeline", corpus, width=8, dimension=8, layers=0, batch_size=200, learning_rate=0.05, **settings)
    encoder = HistoryEncoder.restore(corpus.vocabulary, encoder.settings, encoder.arrays())
    asked = with_results(
        [
            [(day(1970), DISEASES["495"][0], None, None), ("2010-12-31", "LAB:1.NORMAL", value, unit)]
            for value, unit in ((40, "mg"), (60, "mg"), (40, "mmol"), (60, "mmol"))
        ]
    )
    return encoder.network.objective.onset_head(next(encoder.read(asked)).states)[:, -1].detach().numpy()


def test_a_tests_number_foretells_death_after_the_records_end_and_only_in_its_own_unit():
    low, high, *in_another_unit = death_hazards(epochs=50, weight_decay=0, dropout=0)
    assert high - low == pytest.approx(2 * 1.5, abs=0.8)
    assert in_another_unit[0] == in_another_unit[1]


def test_a_withheld_target_is_never_learned():
    assert len(set(death_hazards(withheld=["death"], epochs=2))) == 1
    batches = {"train": [people(60, 0)]}
    corpus = MemoryCorpus(batches, vocabulary=model()[0].vocabulary)
    encoder, journal = fit("timeline", corpus, width=8, epochs=2, withheld=["250.2", "death", "diabetes"])
    objective = encoder.network.objective
    learned = (objective.hidden_head.weight.abs() + objective.onset_head.weight.abs()).sum(dim=1).nonzero()[:, 0]
    assert named(encoder.tasks, learned) == {f"PHECODE:{one}" for one in DISEASES if one != "250"}
    assert "has diabetes," in journal.notes[0]


def test_nobody_is_credited_with_surviving_the_years_before_deaths_were_recorded():
    everyone = interviewed(300, 0)
    corpus = MemoryCorpus({"train": [everyone]}, vocabulary=Vocabulary.fit([everyone], 11, "lineage", MAP))
    tasks = surveyed(corpus, TimelineSettings())
    _, targets = next(tasks.batches(next(corpus.stream("train")), 300, 0, np.random.default_rng(0)))
    is_interviewed = targets.scores[targets.followed, 0].isfinite()
    assert (targets.followed_years[is_interviewed, 1] > 0).all()
    assert (targets.followed_years[~is_interviewed, 1] > 0).float().mean() < 0.05


@pytest.mark.parametrize("count", [54, 55, 500])
def test_a_tests_scale_holds_nobodys_result_and_nothing_of_the_most_extreme(count):
    values = np.sort(np.random.default_rng(0).lognormal(size=count)).astype(np.float32)

    def knots(values):
        training = [with_results([[(day(2010), "LAB:1.HIGH", value, "mg")] for value in values])]
        return Scales.fit(Vocabulary.fit(training, 11, "lineage"), training, 11, 10).knots

    found = knots(values)
    assert len(found) == (count >= 55)
    assert np.isfinite(found).all()
    assert not np.isin(found, values).any()
    np.testing.assert_array_equal(knots([*values[:11] - 9, *values[11:-11], *values[-11:] + 9]), found)


def test_a_series_of_results_gives_the_latest_its_age_and_the_trend():
    rising = [(day(2008 + n), "LAB:1", score, None) for n, score in enumerate((-1, 0, 1))]
    falling = [(*event[:2], 2 - event[2], None) for event in rising]
    index_dates = [date(2010, 1, 1), date(2011, 1, 1), date(2010, 1, 1)]
    found = features(with_results([rising, falling, rising[-1:]], index_date=index_dates), 1)[:, 0]
    latest, staleness, trend = found[:, 1], found[:, 5], found[:, 8]
    assert latest.tolist() == [1, 1, 1]
    assert staleness.tolist() == pytest.approx([0, 1 - np.exp(-1), 0])
    assert trend[0] == pytest.approx(-trend[1])
    assert trend[0] > 0.5 > trend[2] == 0


def test_people_who_share_a_rare_disease_are_neighbours_though_it_foretells_nothing_and_their_drugs_are_rarer():
    random = np.random.default_rng(0)
    records = {
        n: [(day(2010), f"ICD9CM:{code}") for code in (*random.choice(range(100, 110), 4), 200 + n % 25)]
        + [(day(2010), f"DRUG:{n // 12}")]
        for n in range(600)
    }
    everyone = histories_of(records)
    groups = {f"ICD9CM:{code}": [f"PHECODE:{code}"] for code in range(100, 250)}
    corpus = MemoryCorpus({"train": [everyone]}, vocabulary=Vocabulary.fit([everyone], 11, "lineage", groups))

    def shared(**settings):
        vectors = fit("timeline", corpus, width=16, layers=0, epochs=5, **settings)[0].encode(everyone)
        nearest = np.argsort(-vectors @ vectors.T / np.linalg.norm(vectors, axis=1))[:, 1:6]
        return np.mean(nearest % 25 == np.arange(600)[:, None] % 25)

    assert shared() > 0.7 > 0.4 > shared(sketch_share=0)


def adapted(**settings):
    """At a site with a new code for eye disease, a new test, and asthma in too few people to count."""
    parent = model()[0]
    records = [[(day(2010), "ICD9CM:250.00", None, None), (day(2010), "LAB:1.HIGH", n, "mg")] for n in range(60)]
    records += [[(day(2010), "ICD9CM:362.01", None, None), (day(2010), "ICD9CM:362.07", None, None)]] * 30
    records += [[(day(2010), "ICD9CM:493.90", None, None), (day(2010), "ICD9CM:250.00", None, None)]] * 10
    batches = {"train": [with_results(records)]}
    vocabulary = Vocabulary.fit(batches["train"], 11, "lineage", MAP).joined(parent.vocabulary, MAP)
    corpus, journal = MemoryCorpus(batches, vocabulary=vocabulary), MemoryJournal()
    encoder, settings = adapt(corpus, TimelineSettings(**settings), journal, parent.encoder)
    return HistoryEncoder.restore(vocabulary, settings, encoder.arrays()), journal


def test_an_adapted_model_starts_by_predicting_what_its_parent_does():
    def logits(encoder):
        objective, (seen,) = encoder.network.objective, encoder.read(people(5, 3))
        targets = [encoder.tasks.vocabulary.lineage_of(f"PHECODE:{one}")[0] for one in DISEASES]
        heads = (objective.hidden_head, objective.onset_head)
        return torch.cat([head(seen.states)[:, encoder.tasks.target_of[targets]] for head in heads])

    torch.testing.assert_close(logits(adapted(adaptation_rate=1e-12, steps=1)[0]), logits(model()[0].encoder))


def test_adapting_learns_local_codes_and_tests_and_leaves_no_trace_of_a_rare_one():
    def learned(encoder, name):
        token, objective = encoder.tasks.vocabulary.names.index(name), encoder.network.objective
        own = objective.encoder.embedding.weight[token]
        return torch.cat([own, objective.hidden_head.weight[encoder.tasks.target_of[token]]]) if "PHE" in name else own

    (child, journal), parent = adapted(epochs=5), model()[0].encoder
    assert (journal.figures["new_tokens"], journal.figures["new_tests"]) == (3, 1)
    assert learned(child, "ICD9CM:362.07").abs().max() > 1e-3
    assert not torch.allclose(learned(child, "PHECODE:250"), learned(parent, "PHECODE:250"))
    for name in ("ICD9CM:493.90", "PHECODE:495"):
        torch.testing.assert_close(learned(child, name), learned(parent, name), rtol=0, atol=1e-6)
    low, high = child.encode(with_results([[(day(2010), "LAB:1.HIGH", value, "mg")] for value in (15, 45)]))
    assert not np.allclose(low, high)


def with_glucose(results):
    """One person for each value and unit of a local test."""
    visits = [[(day(2010), "LAB:local/glu|glucose.HIGH", value, unit)] for value, unit in results]
    return with_results([[(day(2010), "ICD9CM:250.00", None, None), *visit] for visit in visits])


def corpus_of(everyone, earlier=None):
    vocabulary = Vocabulary.fit([everyone], 11, "lineage", MAP)
    return MemoryCorpus({"train": [everyone]}, vocabulary=vocabulary.joined(earlier, MAP) if earlier else vocabulary)


@pytest.mark.parametrize(("count", "is_learned"), [(10, False), (11, True)])
def test_adapting_leaves_no_trace_of_a_few_peoples_numbers_in_the_parents_unit(count, is_learned):
    theirs = corpus_of(with_glucose((n, "mg") for n in range(60)))
    parent, _ = fit("timeline", theirs, width=8, epochs=2)
    assert parent.tests == ["LAB:local/glu|glucose|mg"]
    local = corpus_of(with_glucose((n, "mg" if n < count else "mmol") for n in range(40)), theirs.vocabulary)
    child, _ = adapt(local, TimelineSettings(epochs=2), MemoryJournal(), parent)
    old, new = parent.network.objective, child.network.objective
    assert torch.equal(new.score_head, old.score_head) != is_learned
    assert torch.equal(*(one.encoder.context.weight[:, CONTEXTS:] for one in (old, new))) != is_learned


def test_it_trains_on_people_who_are_all_alike():
    encoder, _ = fit("timeline", corpus_of(with_glucose([(1, "mg")] * 60)), width=32, epochs=3)
    assert np.isfinite(np.linalg.norm(encoder.encode(people(5, 0)), axis=1)).all()


def test_the_stored_centre_is_nobodys_own_state():
    everyone = people(60, 0)
    encoder, _ = fit("timeline", corpus_of(everyone), width=8, epochs=2, held_out_people=1)
    assert (next(encoder.read(everyone)).states - encoder.network.centre).norm(dim=1).min() > 1e-3


def test_on_independent_noise_a_vector_foretells_neither_a_diagnosis_nor_death():
    def noise(count, seed):
        random, codes = np.random.default_rng(seed), list(MAP)
        records = [
            [(day(2010), "LAB:1.NORMAL", random.normal(), "mg")]
            + [(day(2010, random.integers(1095)), code, None, None) for code in random.choice(codes, random.poisson(4))]
            for _ in range(count)
        ]
        dies, end = random.random(count) < 0.5, np.full((count, 1), np.datetime64("2013-06-01").astype(int))
        never = np.full(count, np.inf)
        return replace(
            with_results(records), follow_up=FollowUp(np.where(dies, end[:, 0], np.inf), 0 * end, end, never, never)
        )

    training, tested = noise(1000, 0), noise(4000, 1)
    corpus = MemoryCorpus({"train": [training]}, vocabulary=Vocabulary.fit([training], 11, "lineage", MAP))
    encoder, _ = fit("timeline", corpus, width=16, dimension=16, layers=1, batch_size=250, epochs=10)

    def asked(everyone):
        is_past = everyone.day <= np.datetime64("2011-12-31").astype(int)
        gets_it = np.isin(everyone.names.to_numpy(zero_copy_only=False), DISEASES["250"])[everyone.token] & ~is_past
        labels = np.bincount(everyone.person, gets_it) > 0, np.isfinite(everyone.follow_up.death_day)
        return encoder.encode(everyone.only(is_past)), np.column_stack(labels)

    (known, answers), (vectors, labels) = asked(training), asked(tested)
    scores = RidgeClassifier().fit(known, answers).decision_function(vectors)
    assert roc_auc_score(labels, scores, average=None) == pytest.approx([0.5, 0.5], abs=0.03)
