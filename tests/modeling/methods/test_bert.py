import numpy as np
import pytest
import torch

from phevec.errors import InputError, SettingsError
from phevec.modeling.methods import method_named
from phevec.modeling.methods.bert.encoder import BertEncoder
from phevec.modeling.methods.bert.network import MASK
from phevec.modeling.methods.bert.sequences import Sequencer, nearest
from phevec.modeling.training.in_memory import MemoryCorpus
from tests.modeling.methods.corpora import code, day, fit, grouped_corpus
from tests.people import histories_of

BERTS = ["behrt", "med-bert", "ehr-bert"]
SMALL = {"layers": 2, "width": 16, "heads": 2, "feed_forward": 16, "batch_codes": 300}


@pytest.fixture(scope="module")
def corpus():
    return grouped_corpus()


def sequencer_of(name, corpus):
    return Sequencer.fit(corpus.vocabulary, method_named(name).settings.layout, 128, corpus.stream("train"))


def vector(encoder, events, **person):
    return encoder.encode(encoder.sequencer.vocabulary.tokenize(histories_of({1: events}, **person)))[0]


@pytest.mark.parametrize(
    ("name", "tokens", "context"),
    [
        # Age, then segment.
        ("behrt", "CLS A B SEP A SEP CLS B SEP", ["1 1 1 1 2 2 2 2 2", "1 1 1 1 2 2 1 1 1"]),
        # Visit, then position.
        ("med-bert", "A B A B", ["1 1 2 1", "1 2 3 1"]),
        # Age, visit, year, sex; the other three traits are unknown.
        (
            "ehr-bert",
            "CLS A B A SEP CLS B SEP",
            ["1 1 1 2 2 2 2 2", "1 1 1 2 2 1 1 1", "1 1 1 2 2 2 2 2", "1 1 1 1 1 1 1 1", *["0 0 0 0 0 0 0 0"] * 3],
        ),
    ],
)
def test_each_bert_lays_out_two_people_as_published(name, tokens, context):
    first, second = [(day(2010), "X:A"), (day(2010), "X:B"), (day(2011), "X:A")], [(day(2011), "X:B")]
    people = histories_of(dict(enumerate([first, second] * 11)), sex="female")
    corpus = MemoryCorpus({"train": [people]})
    sequences = sequencer_of(name, corpus).sequences(next(corpus.stream("train")).take(np.arange(2)))
    assert [["?", "A", "B", "CLS", "SEP"][token] for token in sequences.token] == tokens.split()
    assert sequences.is_code.tolist() == [len(token) == 1 for token in tokens.split()]
    assert [" ".join(map(str, column)) for column in sequences.context.T.tolist()] == context


def test_masking_takes_15_percent_of_the_codes_split_80_10_10_and_drops_none(corpus):
    history = [(day(2010, n), code(0, n % 8)) for n in range(100)]
    people = corpus.vocabulary.tokenize(histories_of({0: history[:2]} | dict.fromkeys(range(1, 200), history)))
    sequencer = sequencer_of("behrt", corpus)
    plain, masked = sequencer.sequences(people), sequencer.masked(people, 0.15, np.random.default_rng(0))
    assert np.bincount(plain.packing.sequence[masked.slot]).tolist() == [1] + [15] * 199
    assert plain.is_code[masked.slot].all()
    assert torch.equal(masked.sequences.token.index_put((masked.slot,), masked.target), plain.token)
    shown = masked.sequences.token[masked.slot].numpy()
    assert np.mean(shown == len(corpus.vocabulary) + MASK) == pytest.approx(0.8, abs=0.03)
    assert np.mean(shown == masked.target.numpy()) == pytest.approx(0.1, abs=0.03)


def test_alphabetical_order_within_a_visit_does_not_give_a_hidden_code_away(corpus):
    visit = [(day(2010), code(0, n)) for n in range(4)]
    people = corpus.vocabulary.tokenize(histories_of(dict.fromkeys(range(400), visit)))
    masked = sequencer_of("med-bert", corpus).masked(people, 0.15, np.random.default_rng(0))
    guess_from_position = people.token[masked.slot.numpy()]
    assert np.mean(guess_from_position == masked.target.numpy()) == pytest.approx(1 / 4, abs=0.07)


def test_a_hidden_code_is_recovered_from_the_persons_other_codes(corpus):
    _, journal = fit("med-bert", corpus, **SMALL, learning_rate=0.01, steps=200)
    assert journal.figures["test_masked_recall_at_10"] > 0.9
    assert journal.figures["test_masked_recall_at_10_most_frequent"] < 0.6
    # A group's eight codes are equally likely, so far more than an eighth would mean that the answer leaked.
    assert journal.figures["test_masked_accuracy"] < 0.3


@pytest.mark.parametrize("name", BERTS)
def test_only_the_latest_128_codes_are_read(corpus, name):
    encoder, _ = fit(name, corpus, **SMALL, steps=1)
    history = [(day(2011, n), code(0, n % 8)) for n in range(129)]
    np.testing.assert_array_equal(vector(encoder, history), vector(encoder, history[1:]))
    assert not np.array_equal(vector(encoder, history[1:]), vector(encoder, history[2:]))


def test_a_vector_is_the_mean_of_the_second_to_last_layer_over_codes(corpus):
    encoder, _ = fit("behrt", corpus, **SMALL | {"layers": 3}, steps=1)
    outputs = []
    for layer in encoder.network.transformer.layers:
        layer.register_forward_hook(lambda module, inputs, output: outputs.append(output.detach()))
    person = next(corpus.stream("test")).take(np.arange(1))
    sequences = encoder.sequencer.sequences(person)
    encoder.network.states(sequences)
    np.testing.assert_allclose(encoder.encode(person)[0], outputs[1][sequences.is_code].mean(dim=0), atol=1e-5)
    settings = encoder.settings.model_copy(update={"vector_layer": -1})
    last = BertEncoder(encoder.sequencer, encoder.network, settings)
    np.testing.assert_allclose(last.encode(person)[0], outputs[2][sequences.is_code].mean(dim=0), atol=1e-5)


def test_years_and_ages_beyond_training_read_as_the_nearest_seen(corpus):
    encoder, _ = fit("ehr-bert", corpus, **SMALL, steps=1)
    oldest = int(encoder.sequencer.known["age"][-1])

    def at(year, age):
        return vector(encoder, [(day(year, 100), code(0, 0))], birth=day(year - age)).tolist()

    assert at(2030, 55) == at(2013, 55) != at(2012, 55)
    assert at(1990, 55) == at(2010, 55)
    assert at(2012, 110) == at(2012, oldest) != at(2012, 55)


def test_a_year_that_few_people_have_gets_no_embedding_and_is_not_stored():
    people = {n: [(day(2010), "X:A"), (day(2014), "X:B")] for n in range(11)}
    people[0] += [(day(1900, n), "X:A") for n in range(20)]
    known = sequencer_of("ehr-bert", MemoryCorpus({"train": [histories_of(people)]})).known["year"]
    assert known.tolist() == [2010, 2014]
    assert known[nearest(known, np.array([1900, 2011, 2013]))].tolist() == [2010, 2010, 2014]


@pytest.mark.parametrize(("name", "reads_sex"), [("behrt", False), ("med-bert", False), ("ehr-bert", True)])
def test_only_ehr_bert_reads_sex(corpus, name, reads_sex):
    encoder, _ = fit(name, corpus, **SMALL, steps=1)
    woman, man = (vector(encoder, [(day(2011), code(0, 0))], sex=sex) for sex in ("female", "male"))
    assert np.array_equal(woman, man) != reads_sex


def test_histories_of_one_code_are_too_little_to_train_on():
    corpus = MemoryCorpus({"train": [histories_of({n: [(day(2010), f"X:{n % 2}")] for n in range(30)})]})
    with pytest.raises(InputError, match="nothing to learn from"):
        fit("behrt", corpus, **SMALL)


@pytest.mark.parametrize(("settings", "message"), [({"heads": 7}, "divide width"), ({"layers": 1}, "vector_layer")])
def test_sizes_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        method_named("behrt").settings.parse(settings)
