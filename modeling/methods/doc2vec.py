"""`doc2vec`: gensim's paragraph vectors, with a history as the document.

gensim's `infer_vector` starts from Python's salted `hash` and draws on one generator for all documents, so the loops
over documents and epochs are ours and only the updates are gensim's.
"""

import copy
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from phevec.errors import SettingsError
from phevec.histories import Histories
from phevec.modeling.method import Corpus, Encoder, Journal, Method, MethodSettings, Split
from phevec.modeling.methods.batches import sample
from phevec.modeling.vocabulary import Vocabulary
from phevec.progress import tracked

if TYPE_CHECKING:
    from gensim.models.doc2vec import Doc2Vec

_LONGEST_DOCUMENT = 10_000
"""gensim ignores what follows, so a longer history keeps its latest codes."""
_LAST_LEARNING_RATE = 1e-4
_CHECKED_PEOPLE = 500


class Doc2VecSettings(MethodSettings):
    """Paragraph vectors with negative sampling."""

    algorithm: Literal["dbow", "dm"] = "dbow"
    """`dbow` predicts each code from the person's vector; `dm` from that and the codes around it."""
    dimension: int = Field(100, ge=2, le=2048)
    """Length of a vector."""
    window: int = Field(5, ge=1, le=_LONGEST_DOCUMENT)
    """Codes on each side that `dm` reads."""
    negatives: int = Field(5, ge=1, le=100)
    """Random codes contrasted with each real one."""
    learning_rate: float = Field(0.05, gt=0, le=1)
    """The first rate, in training and in inference. It falls linearly."""
    epochs: int = Field(20, ge=1)
    """Passes over the training people."""
    max_people: int = Field(500_000, ge=1)
    """Training holds a vector for each person, so it takes a seeded sample of at most this many."""
    inference_epochs: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field((10, 20, 40, 80, 160), min_length=1)
    """Passes over one history to try. The fewest that reach `agreement` are kept, or else the most."""
    agreement: float = Field(0.95, gt=0, le=1)
    """Mean cosine wanted between two independent inferences of the same history."""


class Doc2VecEncoder(Encoder):
    def __init__(self, model: "Doc2Vec", epochs: int) -> None:
        self._model, self._epochs = model, epochs

    @property
    def dimension(self) -> int:
        return self._model.vector_size

    def encode(self, histories: Histories) -> np.ndarray:
        # Everyone gets the same random draws, which makes a vector a function of the history alone.
        return self.infer(histories, np.full(len(histories), self._model.seed))

    def infer(self, histories: Histories, seeds: np.ndarray) -> np.ndarray:
        """Each person's vector, from the start and the negative samples that their seed gives."""
        model = copy.copy(self._model)
        model.random = np.random.RandomState()
        vectors = np.empty((len(histories), self.dimension), dtype=np.float32)
        rates = np.linspace(model.alpha, model.min_alpha, self._epochs, endpoint=False).tolist()
        for row, document in enumerate(_documents(histories)):
            model.random.seed(seeds[row])
            vectors[row] = _starts(model, 1)
            for rate in rates:
                _update(model, document, vectors, row, rate, learn_tokens=False)
        return vectors

    def token_vectors(self) -> np.ndarray:
        # DBOW never trains the input vectors.
        return self._model.syn1neg if self._model.dbow else self._model.wv.vectors

    def arrays(self) -> dict[str, np.ndarray]:
        inputs = {} if self._model.dbow else {"inputs": self._model.wv.vectors}
        inputs["frequencies"] = self._model.wv.expandos["count"]
        return inputs | {"outputs": self._model.syn1neg, "inference_epochs": np.array([self._epochs])}


def _documents(histories: Histories) -> Iterator[list[int]]:
    for start, stop in pairwise(histories.offsets.tolist()):
        yield histories.token[max(start, stop - _LONGEST_DOCUMENT) : stop].tolist()


def _starts(model: "Doc2Vec", people: int) -> np.ndarray:
    return ((model.random.random((people, model.vector_size)) - 0.5) / model.vector_size).astype(np.float32)


def _update(
    model: "Doc2Vec", document: list[int], vectors: np.ndarray, row: int, rate: float, learn_tokens: bool
) -> None:
    """One pass over one document, which changes `vectors[row]` in place."""
    from gensim.models.doc2vec_inner import train_document_dbow, train_document_dm

    train_document = train_document_dbow if model.dbow else train_document_dm
    train_document(
        model, document, [row], rate, learn_words=learn_tokens, learn_hidden=learn_tokens, doctag_vectors=vectors
    )


def _untrained(frequencies: np.ndarray, settings: Doc2VecSettings) -> "Doc2Vec":
    from gensim.models.doc2vec import Doc2Vec

    model = Doc2Vec(
        dm=settings.algorithm == "dm",
        vector_size=settings.dimension,
        window=settings.window,
        negative=settings.negatives,
        alpha=settings.learning_rate,
        min_alpha=min(_LAST_LEARNING_RATE, settings.learning_rate),
        seed=settings.seed,
        min_count=1,
        # Thinning frequent words would drop most of a history written in a few hundred categories.
        sample=0,
        sorted_vocab=False,
        workers=1,
    )
    model.build_vocab_from_freq(dict(enumerate(frequencies.tolist())))
    return model


def _frequencies(vocabulary: Vocabulary) -> np.ndarray:
    """How often each token is drawn as a negative. They are stored, and so too rough to count people by."""
    # The vocabulary does not count the unknown token's people; it is drawn as often as the average token.
    people = [max(sum(vocabulary.people) // len(vocabulary), 1), *vocabulary.people[1:]]
    return np.rint(2 ** (np.ceil(2 * np.log2(people)) / 2)).astype(np.int64)


def _learn(corpus: Corpus, settings: Doc2VecSettings, journal: Journal) -> "Doc2Vec":
    model = _untrained(_frequencies(corpus.vocabulary), settings)
    people = min(corpus.people("train"), settings.max_people)
    if people < corpus.people("train"):
        journal.note(f"doc2vec learns from a seeded sample of {people:,} training people (setting max_people).")
    vectors = _starts(model, people)
    fall = (model.alpha - model.min_alpha) / (settings.epochs * people)
    batches = (batch for _ in range(settings.epochs) for batch in sample(corpus, "train", people, settings.seed))
    documents = (document for batch in batches for document in _documents(batch))
    advice = "Lower methods.doc2vec.epochs or max_people to shorten it."
    for step, document in enumerate(tracked(documents, "Training doc2vec", "", settings.epochs * people, advice)):
        _update(model, document, vectors, step % people, model.alpha - fall * step, learn_tokens=True)
    if not np.isfinite(model.syn1neg).all():
        raise SettingsError("Training doc2vec diverged. Lower its learning_rate.")
    return model


def identical_history_check(
    encoder: Doc2VecEncoder, corpus: Corpus, split: Split, seed: int
) -> tuple[float, float] | None:
    """Mean cosine between two inferences of one history, and between those of two people. None without two people.

    Every inference has its own random start and draws, since `encode` would agree with itself by construction.
    Vectors are centred first, or a direction that all share would pass for agreement.
    """
    batches = list(sample(corpus, split, _CHECKED_PEOPLE, seed))
    if sum(map(len, batches)) < 2:
        return None
    random = np.random.default_rng(seed)
    runs = np.array(
        [
            np.concatenate([encoder.infer(batch, random.integers(2**32, size=len(batch))) for batch in batches])
            for _ in range(2)
        ]
    )
    runs -= runs.mean(axis=(0, 1))
    first, second = runs / np.linalg.norm(runs, axis=2, keepdims=True)
    return float((first * second).sum(axis=1).mean()), float((first * np.roll(second, 1, axis=0)).sum(axis=1).mean())


def _tune(model: "Doc2Vec", corpus: Corpus, settings: Doc2VecSettings, journal: Journal) -> Doc2VecEncoder:
    # The check needs no unseen people, so training people stand in where there are no others.
    split: Split = "validation" if corpus.people("validation") >= 2 else "train"
    for epochs in sorted(settings.inference_epochs):
        encoder = Doc2VecEncoder(model, epochs)
        if (cosines := identical_history_check(encoder, corpus, split, settings.seed)) is not None:
            journal.curve("doc2vec/identical_history_cosine", epochs, cosines[0])
            if cosines[0] >= settings.agreement:
                break
    else:
        journal.note(
            f"After {epochs} inference epochs, identical histories agree less than {settings.agreement} from "
            "independent starts. Vectors are repeatable but noisy: raise inference_epochs."
        )
    journal.figure("inference_epochs", epochs)
    return encoder


def _fit(corpus: Corpus, settings: Doc2VecSettings, journal: Journal) -> Encoder:
    encoder = _tune(_learn(corpus, settings, journal), corpus, settings, journal)
    if (cosines := identical_history_check(encoder, corpus, "test", settings.seed)) is not None:
        journal.figure("test_identical_history_cosine", cosines[0])
        journal.figure("test_different_history_cosine", cosines[1])
    return encoder


def _restore(vocabulary: Vocabulary, settings: Doc2VecSettings, arrays: Mapping[str, np.ndarray]) -> Encoder:
    if arrays["frequencies"].shape != (len(vocabulary),) or arrays["frequencies"].min() < 1:
        raise ValueError("the weights do not match the vocabulary")
    model = _untrained(arrays["frequencies"], settings)
    # Copied into gensim's own arrays, whose memory it reads without checking shape or type.
    model.syn1neg[:] = arrays["outputs"]
    if not model.dbow:
        model.wv.vectors[:] = arrays["inputs"]
    if (epochs := int(arrays["inference_epochs"][0])) > max(settings.inference_epochs):
        raise ValueError("the weights do not match the settings")
    return Doc2VecEncoder(model, epochs)


DOC2VEC = Method("doc2vec", Doc2VecSettings, _fit, _restore)
