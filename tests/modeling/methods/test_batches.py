import pytest

from phevec.modeling.methods.batches import epoch_batches, sample, step_batches
from phevec.modeling.training.in_memory import MemoryCorpus
from tests.modeling.methods.corpora import grouped_people, in_batches


@pytest.fixture(scope="module")
def corpus():
    return MemoryCorpus({"train": in_batches(grouped_people(100, seed=0), 20)})


def ids(batches):
    return [person for batch in batches for person in batch.person_id.tolist()]


def test_each_epoch_has_everyone_once_in_an_order_of_its_own(corpus):
    first, second = (ids(epoch_batches(corpus, size=7, seed=0, epoch=epoch)) for epoch in range(2))
    assert sorted(first) == sorted(second) == list(range(100))
    assert first != second


def test_training_ends_at_the_steps_or_the_epochs(corpus):
    assert len(list(step_batches(corpus, size=20, seed=0, epochs=2, steps=7, name="svd"))) == 7
    assert len(list(step_batches(corpus, size=20, seed=0, epochs=2, steps=70, name="svd"))) == 10


@pytest.mark.parametrize(("limit", "expected"), [(1, 1), (40, 40), (45, 45), (1000, 100)])
def test_a_sample_is_capped_and_the_same_every_time(corpus, limit, expected):
    people = ids(sample(corpus, "train", limit, seed=3))
    assert len(set(people)) == len(people) == expected
    assert people == ids(sample(corpus, "train", limit, seed=3))
