"""`lda`: a person as a mixture of topics. gensim learns the topics, and held-out perplexity chooses how many."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from phevec.histories import Histories, run_starts
from phevec.modeling.method import Corpus, Encoder, Journal, Method, Split
from phevec.modeling.methods.batches import HeldOutSettings, divide, sample, step_batches
from phevec.modeling.methods.counts import count_matrix

if TYPE_CHECKING:
    from scipy import sparse

# Under gensim's default of 1 / topics, the weight of a token that the first batch lacks falls below machine
# precision, and the token is never learned.
_TOKEN_PRIOR = 1.0
_COUNTS_PER_CHUNK = 4096
_PEOPLE_PER_SCORE = 128
_TIE = 1.01


class LdaSettings(HeldOutSettings):
    """Latent Dirichlet allocation, by online variational Bayes."""

    topics: tuple[Annotated[int, Field(ge=2, le=500)], ...] = Field((10, 30, 50, 70, 100, 150), min_length=1)
    """Topic counts to try. The fewest within 1% of the lowest perplexity on validation people are kept."""
    concentration: float = Field(4.0, ge=1)
    """Weight of the even prior on a person's mixture, in events."""
    iterations: int = Field(50, ge=1, le=1000)
    """Updates of one person's mixture."""
    batch_size: int = Field(512, ge=1)
    """Most people in one update of the topics."""
    epochs: int = Field(10, ge=1)
    """Most passes over the training people, for each topic count."""
    steps: int = Field(2000, ge=1)
    """Most updates of the topics, for each topic count."""


class LdaEncoder(Encoder):
    """gensim's inference, for many people at once and from an even start in place of its shared random one."""

    def __init__(self, pseudo_counts: np.ndarray, settings: LdaSettings) -> None:
        """`pseudo_counts`, tokens by topics, are the parameters of each topic's Dirichlet posterior."""
        from scipy.special import digamma, softmax

        self.pseudo_counts = np.ascontiguousarray(pseudo_counts, dtype=np.float32)
        self._settings = settings
        exact = self.pseudo_counts.astype(np.float64)
        self._affinity = softmax(digamma(exact) - digamma(exact.sum(axis=0)), axis=1)

    @property
    def dimension(self) -> int:
        return self.pseudo_counts.shape[1]

    def encode(self, histories: Histories) -> np.ndarray:
        counts = count_matrix(histories)
        starts = np.flatnonzero(run_starts(counts.indptr[:-1] // _COUNTS_PER_CHUNK))
        parts = [self._mixtures(counts[start:stop]) for start, stop in pairwise([*starts, len(histories)])]
        return np.concatenate(parts).astype(np.float32)

    def token_vectors(self) -> np.ndarray:
        return self.pseudo_counts / self.pseudo_counts.sum(axis=1, keepdims=True)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"pseudo_counts": self.pseudo_counts}

    def _mixtures(self, counts: "sparse.csr_array") -> np.ndarray:
        from scipy.special import digamma

        person = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        affinity = self._affinity[counts.indices]
        ratios = counts.astype(np.float64)
        gamma = np.ones((counts.shape[0], self.dimension))
        for _ in range(self._settings.iterations):
            weights = np.exp(digamma(gamma))
            ratios.data = counts.data / np.einsum("ik,ik->i", weights[person], affinity)
            gamma = self._settings.concentration / self.dimension + weights * (ratios @ self._affinity)
        return gamma / gamma.sum(axis=1, keepdims=True)


def _held_out(corpus: Corpus, split: Split, settings: LdaSettings) -> Iterator[Histories]:
    """People with enough events to halve."""
    for everyone in sample(corpus, split, settings.held_out_people, settings.seed):
        yield from divide(everyone, np.flatnonzero(everyone.lengths >= 2), _PEOPLE_PER_SCORE)


def completion_perplexity(encoder: LdaEncoder, corpus: Corpus, split: Split, settings: LdaSettings) -> float | None:
    """Perplexity of a random half of each person's events, under the mixture inferred from the other half.

    None if nobody has two events.
    """
    topics = encoder.pseudo_counts / encoder.pseudo_counts.sum(axis=0, dtype=np.float64)
    random = np.random.default_rng(settings.seed)
    log_likelihood, events = 0.0, 0
    for people in _held_out(corpus, split, settings):
        shuffled = np.lexsort((random.random(len(people.token)), people.person))
        seen, hidden = shuffled[::2], shuffled[1::2]
        half = people.with_events(people.person[seen], people.day[seen], people.token[seen], people.names)
        mixtures = encoder.encode(half)[people.person[hidden]]
        log_likelihood += np.log(np.einsum("ik,ik->i", mixtures, topics[people.token[hidden]])).sum()
        events += len(hidden)
    return float(np.exp(-log_likelihood / events)) if events else None


def _learn(corpus: Corpus, settings: LdaSettings, topics: int) -> LdaEncoder:
    from gensim.matutils import Sparse2Corpus
    from gensim.models.ldamodel import LdaModel, LdaState

    model = LdaModel(
        num_topics=topics,
        id2word=dict(enumerate(corpus.vocabulary.names)),
        alpha=settings.concentration / topics,
        eta=_TOKEN_PRIOR,
        iterations=settings.iterations,
        random_state=settings.seed,
        dtype=np.float64,
    )
    # `update` would count a person anew in every epoch, and cannot stop after a number of steps.
    model.state.numdocs = corpus.people("train")
    name = f"lda with {topics} topics (one of {len(set(settings.topics))} counts to try)"
    batches = step_batches(corpus, settings.batch_size, settings.seed, settings.epochs, settings.steps, name)
    for step, histories in enumerate(batches):
        evidence = LdaState(model.eta, model.state.sstats.shape, model.dtype)
        model.do_estep(list(Sparse2Corpus(count_matrix(histories), documents_columns=False)), evidence)
        # A batch stands for everyone, so one of a few leftover people must not get a full step.
        fullness = len(histories) / min(settings.batch_size, model.state.numdocs)
        model.state.blend(fullness * (model.offset + step) ** -model.decay, evidence)
        model.sync_state()
    return LdaEncoder(model.state.get_lambda().T, settings)


def _choose(corpus: Corpus, settings: LdaSettings, journal: Journal) -> LdaEncoder:
    candidates = sorted(set(settings.topics))
    if next(_held_out(corpus, "validation", settings), None) is None:
        middle = candidates[len(candidates) // 2]
        journal.note(f"No validation person has two events to choose the topic count on, so it is {middle}.")
        return _learn(corpus, settings, middle)
    encoders = {topics: _learn(corpus, settings, topics) for topics in candidates}
    perplexities = {}
    for topics, encoder in encoders.items():
        if (perplexity := completion_perplexity(encoder, corpus, "validation", settings)) is not None:
            perplexities[topics] = perplexity
            journal.curve("lda/validation_perplexity", topics, perplexity)
    # Surplus topics stay empty and cost next to nothing, so chance would pick among the counts that are large enough.
    best = min(topics for topics, value in perplexities.items() if value <= _TIE * min(perplexities.values()))
    if len(candidates) > 1 and best == candidates[-1]:
        journal.note(f"Perplexity was lowest at {best} topics, the most tried. More may fit better (setting topics).")
    return encoders[best]


def _fit(corpus: Corpus, settings: LdaSettings, journal: Journal) -> Encoder:
    encoder = _choose(corpus, settings, journal)
    journal.figure("topics", encoder.dimension)
    one_topic = LdaEncoder(encoder.pseudo_counts.sum(axis=1, keepdims=True), settings)
    for name, scored in {"test_perplexity": encoder, "test_perplexity_one_topic": one_topic}.items():
        if (perplexity := completion_perplexity(scored, corpus, "test", settings)) is not None:
            journal.figure(name, perplexity)
    return encoder


LDA = Method("lda", LdaSettings, _fit, lambda _, own, arrays: LdaEncoder(arrays["pseudo_counts"], own))
