import tomllib
from importlib.resources import files

import numpy as np
import pytest
import torch

from phevec.errors import SettingsError
from phevec.modeling.methods.three_stage.settings import THREE_STAGE, YEAR_TRANSFORMER
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from tests.modeling.methods.three_stage.planted import fit, planted_corpus, planted_people
from tests.people import histories_of


@pytest.fixture(scope="module")
def corpus():
    return planted_corpus()


@pytest.fixture(scope="module")
def fitted(corpus):
    return fit(corpus)


@pytest.fixture(scope="module")
def years_of(corpus, fitted):
    return lambda people: fitted[0].encode_years(corpus.vocabulary.tokenize(histories_of(people)))


def same_weights(first, second):
    first, second = first.arrays(), second.arrays()
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def test_the_transformer_beats_the_most_frequent_codes_on_test_people(fitted):
    figures = fitted[2].figures
    for name in ("hidden_code_recall", "next_year_recall", "new_code_recall"):
        assert figures[f"year_transformer/{name}"] > figures[f"year_transformer/{name}_most_frequent"] + 0.4
    assert figures["year_transformer/test_people"] == 80
    assert figures["year_transformer/next_year_years"] == 80 * 2, "2012 and 2014 have no next year"


def test_the_siamese_stage_recognises_test_people(fitted):
    _, _, journal = fitted
    assert journal.figures["siamese/same_person_auroc"] > 0.9
    assert journal.figures["siamese/same_person_accuracy"] > 0.8
    assert journal.figures["siamese/same_person_accuracy_majority"] == 0.5
    assert {"year_transformer/validation_loss", "siamese/validation_loss"} <= journal.curves.keys()


def test_years_that_carry_no_order_give_the_next_year_head_no_edge_within_a_person(fitted):
    assert fitted[2].figures["siamese/next_year_auroc_within_person"] == pytest.approx(0.5, abs=0.08)


def test_a_persons_vector_is_the_mean_of_their_yearly_vectors(corpus, fitted):
    people = {**planted_people(1, seed=5), **planted_people(1, seed=6, years=[2013])}
    histories = corpus.vocabulary.tokenize(histories_of(people))
    yearly, vectors = fitted[0].encode_years(histories), fitted[0].encode(histories)
    assert (yearly.shape, yearly.dtype, vectors.dtype) == ((5, 50), np.float32, np.float32)
    np.testing.assert_allclose(vectors, [yearly[:4].mean(axis=0), yearly[4]], atol=1e-6)


def test_a_vector_does_not_depend_on_its_batch_neighbours(years_of):
    person = planted_people(1, seed=5)
    crowd = {**planted_people(400, seed=6, codes_per_condition=4), **person, 1: [("2010-01-01", "ICD9CM:100.0")]}
    np.testing.assert_allclose(years_of(crowd)[-5:-1], years_of(person), atol=1e-5)


def test_a_years_vector_depends_on_that_years_set_of_codes_alone(years_of):
    year = [("2011-02-01", "ICD9CM:100.0"), ("2011-03-01", "ICD9CM:101.1")]
    reordered = [("2011-01-01", "ICD9CM:101.1"), ("2011-05-01", "ICD9CM:100.0"), ("2011-06-01", "ICD9CM:100.0")]
    around = [("2010-12-31", "ICD9CM:105.0"), ("2012-01-01", "ICD9CM:106.0")]
    before, within, after = years_of({1: reordered + around})
    np.testing.assert_allclose(within, years_of({1: year})[0], atol=1e-5)
    assert min(np.linalg.norm(within - before), np.linalg.norm(within - after)) > 0.1


def test_a_year_of_unknown_codes_still_has_a_vector(years_of):
    vector = years_of({1: [("2010-01-01", "ICD9CM:999.9")]})[0]
    assert np.isfinite(vector).all()
    assert vector.any()


def test_the_origin_is_the_average_training_year_so_that_cosines_mean_something(corpus, fitted):
    yearly = fitted[0].encode_years(next(corpus.stream("train")))
    np.testing.assert_allclose(yearly.mean(axis=0), 0, atol=1e-4)


def test_token_vectors_put_the_codes_of_one_condition_together(corpus, fitted):
    vectors = fitted[0].token_vectors()
    assert vectors.shape == (len(corpus.vocabulary), 50)
    directions = vectors[1:] / np.linalg.norm(vectors[1:], axis=1, keepdims=True)
    nearest = (directions @ directions.T - 2 * np.eye(len(directions))).argmax(axis=1)
    condition = np.array([name.split(".")[0] for name in corpus.vocabulary.names[1:]])
    assert np.mean(condition[nearest] == condition) > 0.8


@pytest.mark.parametrize("method", [THREE_STAGE, YEAR_TRANSFORMER], ids=lambda method: method.name)
def test_a_restored_model_gives_the_same_vectors(corpus, method):
    encoder, settings, _ = fit(corpus, method, steps=3)
    restored, histories = method.restore(corpus.vocabulary, settings, encoder.arrays()), next(corpus.stream("test"))
    assert np.array_equal(restored.encode(histories), encoder.encode(histories))


def test_the_seed_decides_the_weights_and_the_callers_generator_is_untouched(corpus):
    before = torch.get_rng_state()
    first, again, other = (fit(corpus, steps=5, seed=seed)[0] for seed in (1, 1, 2))
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_test_people_have_no_influence_on_the_weights(corpus):
    without, _, journal = fit(planted_corpus(test=0), steps=5)
    assert same_weights(without, fit(corpus, steps=5)[0])
    assert list(journal.figures) == ["siamese/training_years"]
    assert any("no test people" in note for note in journal.notes)


def test_a_run_killed_in_the_second_stage_resumes_to_the_same_model(corpus):
    class Dying(MemoryJournal):
        def curve(self, name, step, value):
            if name.startswith("year_transformer"):
                raise KeyboardInterrupt

    killed = Dying(checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        fit(corpus, steps=8, journal=killed)
    assert list(killed.checkpoints) == ["code_vae", "year_transformer"]
    resumed, _, journal = fit(corpus, steps=8, journal=MemoryJournal(checkpoints=killed.checkpoints))
    whole, _, expected = fit(corpus, steps=8)
    assert same_weights(resumed, whole)
    assert journal.figures == expected.figures


def test_with_one_year_each_the_vectors_are_the_transformers_and_the_notes_say_so():
    corpus = planted_corpus(years=[2010])
    encoder, settings, journal = fit(corpus)
    assert same_weights(encoder, fit(corpus, YEAR_TRANSFORMER)[0])
    assert same_weights(encoder, THREE_STAGE.restore(corpus.vocabulary, settings, encoder.arrays()))
    assert journal.figures["year_transformer/hidden_code_recall"] > 0.6
    assert not [name for name in journal.figures if "next_year" in name or "new_code" in name or "siamese" in name]
    assert "Next-year prediction was left out" in " ".join(journal.notes)
    assert "Siamese stage was left out" in " ".join(journal.notes)


def test_years_with_gaps_between_them_train_same_person_but_not_next_year():
    _, _, journal = fit(planted_corpus(years=[2010, 2012]), steps=5)
    assert "siamese/same_person_auroc" in journal.figures
    assert not [name for name in journal.figures if "next_year" in name]


@pytest.mark.parametrize(("validation", "test"), [(0, 0), (1, 1), (0, 2)])
def test_hardly_any_held_out_people_still_give_a_model_and_only_real_figures(validation, test):
    corpus = planted_corpus(train=100, validation=validation, test=test)
    encoder, _, journal = fit(corpus, steps=5)
    assert np.isfinite(encoder.encode(next(corpus.stream("train")))).all()
    assert np.isfinite(list(journal.figures.values())).all()
    assert ("siamese/same_person_auroc" in journal.figures) == (test == 2)
    assert any("validation people" in note for note in journal.notes)


def test_years_of_one_code_train_with_nothing_to_hide():
    people = histories_of({person: [("2010-01-01", f"ICD9CM:10{person % 2}")] for person in range(30)})
    corpus = MemoryCorpus({"train": [people], "test": [people]})
    encoder, _, journal = fit(corpus, steps=20)
    first, second, third = encoder.encode(next(corpus.stream("test")))[:3]
    assert np.linalg.norm(first - third) < 1e-4 < 1 < np.linalg.norm(first - second)
    assert not [name for name in journal.figures if "hidden_code" in name]
    assert any("hidden codes was left out" in note for note in journal.notes)


def test_the_published_sizes_learn():
    settings = YEAR_TRANSFORMER.settings.parse({"vae": {"steps": 2}, "transformer": {"steps": 150}})
    journal = MemoryJournal()
    YEAR_TRANSFORMER.fit(planted_corpus(validation=10, test=20), settings, journal)
    assert journal.figures["year_transformer/hidden_code_recall"] > 0.7
    assert journal.figures["year_transformer/hidden_code_recall_most_frequent"] < 0.3


def test_the_demo_presets_share_their_first_two_stages():
    three, two = (
        method.settings.parse(tomllib.loads((files("phevec") / f"conf/presets/demo/{method.name}.toml").read_text()))
        for method in (THREE_STAGE, YEAR_TRANSFORMER)
    )
    assert three.model_dump(exclude={"siamese"}) == two.model_dump()


def test_heads_that_do_not_divide_the_width_are_refused():
    with pytest.raises(SettingsError, match=r"transformer\.heads: it must divide 50"):
        THREE_STAGE.settings.parse({"transformer": {"heads": 8}})
