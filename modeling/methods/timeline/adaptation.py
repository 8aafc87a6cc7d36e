"""Go on training another model, on this site's people and with its codes and tests added."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.timeline.encoder import HistoryEncoder
from phevec.modeling.methods.timeline.network import TimelineObjective
from phevec.modeling.methods.timeline.reading import CONTEXTS
from phevec.modeling.methods.timeline.results import FEATURES, Scales, features
from phevec.modeling.methods.timeline.settings import TimelineSettings
from phevec.modeling.methods.timeline.training import compose, optimise, surveyed, untrained
from phevec.modeling.vocabulary import Vocabulary, VocabularyKind

_LEAST_DROPOUT = 0.3


def adapt(
    corpus: Corpus, settings: TimelineSettings, journal: Journal, parent: HistoryEncoder
) -> tuple[Encoder, TimelineSettings]:
    """As `Method.adapt`."""
    sizes = parent.settings.model_dump(include={"width", "layers", "expansion"})
    pace = {"learning_rate": settings.adaptation_rate, "dropout": max(settings.dropout, _LEAST_DROPOUT)}
    settings = settings.model_copy(update=sizes | pace | {"weight_decay": 0})
    tasks, vocabulary = surveyed(corpus, settings, parent.tasks), corpus.vocabulary
    people = _local_people(corpus)
    # A target that is too rare here to count keeps the share that it had there, relative to the others.
    theirs = np.array(vocabulary.people, float)
    shared = _places(parent.tasks.vocabulary.names, vocabulary.names)
    is_both = people[shared] > 0
    theirs *= max(people[shared].sum(), 1) / max(np.array(parent.tasks.vocabulary.people)[is_both].sum(), 1)
    by_token = np.where(people > 0, people, np.minimum(theirs, corpus.min_people)) / corpus.people("train")
    shares = torch.from_numpy(np.append(by_token[tasks.tokens], tasks.shares(1)[-1])).float()
    encoder = HistoryEncoder(tasks, settings, untrained(tasks, settings, shares))
    _inherit(encoder, parent)

    # The weights of what too few people here have stay as they were. A change would tell the parent's maker of them.
    is_known, objective = torch.from_numpy(people > 0), encoder.network.objective
    is_tested = torch.from_numpy(_people_tested(corpus, tasks.scales) >= corpus.min_people)
    learns = {
        objective.encoder.embedding.weight: is_known.index_fill(0, torch.tensor(0), True)[:, None],
        objective.encoder.context.weight: torch.cat([torch.ones(CONTEXTS), is_tested.repeat_interleave(FEATURES)]),
        objective.score_head: is_tested[:, None],
    }
    with ExitStack() as stack:
        for weight, mask in learns.items():
            stack.enter_context(weight.register_hook(lambda gradient, mask=mask: gradient * mask.to(gradient.device)))
        optimise(encoder, corpus, journal, torch.cat([is_known[tasks.tokens], torch.ones(1)]))
    journal.figure("new_tokens", len(vocabulary) - len(parent.tasks.vocabulary))
    journal.figure("new_tests", len(tasks.scales) - len(parent.tasks.scales))
    # A small site can study only what is common there.
    compose(encoder, corpus, shares, shares**0.25)
    if (sketch := parent.network.sketch).shape[1] == encoder.network.sketch.shape[1]:
        target = _targets_of(parent, encoder)[:-1]
        encoder.network.sketch[target[target >= 0]] = sketch[target >= 0]
    encoder.report(corpus, journal)
    return encoder, settings


def _local_people(corpus: Corpus) -> np.ndarray:
    """For each token, the training people who have it, or 0 if they are too few."""
    vocabulary = corpus.vocabulary
    kind: VocabularyKind = "lineage" if vocabulary.kind == "lineage" else "codes"
    local = Vocabulary.fit(corpus.stream("train"), corpus.min_people, kind, vocabulary.groups)
    people = dict(zip(local.names, local.people, strict=True))
    return np.array([people.get(name, 0) for name in vocabulary.names])


def _people_tested(corpus: Corpus, scales: Scales) -> np.ndarray:
    """For each test, the training people who have a number in its unit."""
    people = np.zeros(len(scales), np.int64)
    for histories in corpus.stream("train") if len(scales) else ():
        people += np.count_nonzero(features(scales.scored(histories, corpus.vocabulary), len(scales))[..., 0], axis=0)
    return people


@torch.no_grad()
def _inherit(encoder: HistoryEncoder, parent: HistoryEncoder) -> None:
    """What is new starts at zero, so the network begins by predicting what the parent does."""
    old, new = parent.network.objective, encoder.network.objective
    tokens = _places(parent.tasks.vocabulary.names, encoder.tasks.vocabulary.names)
    new.encoder.embedding.weight.zero_()[tokens] = old.encoder.embedding.weight
    # The parent's tests come first.
    new.encoder.context.weight[:, : old.encoder.context.in_features] = old.encoder.context.weight
    new.score_head[: len(old.score_head)] = old.score_head
    new.encoder.context.bias.copy_(old.encoder.context.bias)
    for part in ("gate", "blocks"):
        getattr(new.encoder, part).load_state_dict(getattr(old.encoder, part).state_dict())
    target = _targets_of(parent, encoder)

    def by_target(objective: TimelineObjective) -> list[Tensor]:
        return [*objective.hidden_head.parameters(), *objective.onset_head.parameters(), objective.by_interval.T]

    for own, theirs in zip(by_target(new), by_target(old), strict=True):
        own[target[target >= 0]] = theirs[target >= 0]


def _targets_of(parent: HistoryEncoder, encoder: HistoryEncoder) -> Tensor:
    """The number that each of the parent's targets has in `encoder`, or -1."""
    tokens = _places(parent.tasks.vocabulary.names, encoder.tasks.vocabulary.names)[parent.tasks.tokens]
    return torch.from_numpy(np.append(encoder.tasks.target_of[tokens], len(encoder.tasks) - 1))


def _places(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    place = {name: number for number, name in enumerate(among)}
    return np.array([place[name] for name in names])
