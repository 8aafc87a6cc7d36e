"""How well the year transformer recovers and predicts test people's codes, beside baselines on the same years.

The unknown token is no code: it is never a guess and never a right answer.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from phevec.modeling.method import Journal
from phevec.modeling.methods.three_stage.network import YearHeads
from phevec.modeling.methods.three_stage.year_stage import STAGE, frozen_vectors
from phevec.modeling.methods.three_stage.years import PersonYears, Sets
from phevec.modeling.vocabulary import UNKNOWN

_MOST_GUESSES = 10
_CELLS_PER_BATCH = 2_000_000

Scores = Iterator[tuple[str, Tensor]]
"""Names of figures, each with one value for every year on which it is defined."""


@torch.no_grad()
def report_years(heads: YearHeads, years: PersonYears, hidden_share: float, seed: int, journal: Journal) -> None:
    """Each figure is a mean over person-years."""
    objective, frequency = heads.objective, heads.frequency
    size = len(frequency)
    rng = np.random.default_rng(seed)
    scores: dict[str, list[Tensor]] = defaultdict(list)
    for rows in np.array_split(np.arange(len(years)), min(len(years) * size // _CELLS_PER_BATCH + 1, len(years))):
        codes = years.codes(rows)
        shown, hidden = codes.hide(hidden_share, rng)
        vectors = frozen_vectors(objective.encoder, codes)
        found = [*reconstruction_scores(objective.this_year(vectors), codes)]
        if heads.learned_hidden:
            logits = objective.this_year(frozen_vectors(objective.encoder, shown))
            found += hidden_code_scores(logits, frequency, shown, hidden)
        if heads.learned_next:
            logits = objective.next_year(vectors, torch.from_numpy(codes.cells(size)))
            found += next_year_scores(logits, frequency, codes, years.codes_so_far(rows), years.next_codes(rows))
        for name, values in found:
            scores[name].append(values)
    journal.figure(f"{STAGE}/test_people", years.people)
    journal.figure(f"{STAGE}/guesses", guesses_for(size))
    for name, parts in scores.items():
        _report(name, torch.cat(parts).numpy(), journal)


def _report(name: str, values: np.ndarray, journal: Journal) -> None:
    if len(values):
        journal.figure(f"{STAGE}/{name}", values.sum() if name.endswith("_years") else values.mean())
        if name in ("reconstruction_precision", "reconstruction_recall"):
            journal.figure(f"{STAGE}/{name}_median", np.median(values))


def guesses_for(vocabulary_size: int) -> int:
    """At most a quarter of a tiny vocabulary, or every ranking would find everything."""
    return max(min(_MOST_GUESSES, vocabulary_size // 4), 1)


def reconstruction_scores(logits: Tensor, codes: Sets) -> Scores:
    """With nothing hidden. A code is decoded if its expected count, among as many as the year has, rounds to one."""
    truth = _marked(codes, logits.shape[1])
    decoded = logits.softmax(dim=1) * torch.from_numpy(codes.lengths)[:, None] >= 0.5
    decoded[:, UNKNOWN] = False
    counted = truth.any(dim=1)
    hits = (decoded & truth).sum(dim=1)
    yield "reconstruction_years", torch.ones(int(counted.sum()))
    yield "reconstruction_precision", (hits / decoded.sum(dim=1).clamp(min=1))[counted]
    yield "reconstruction_recall", (hits / truth.sum(dim=1))[counted]


def hidden_code_scores(logits: Tensor, frequency: Tensor, shown: Sets, hidden: Sets) -> Scores:
    size = len(frequency)
    rankings = {"": logits, "_most_frequent": frequency}
    yield from _ranking_scores("hidden_code", rankings, _marked(hidden, size), _marked(shown, size), ("recall",))


def next_year_scores(logits: Tensor, frequency: Tensor, codes: Sets, so_far: Sets, following: Sets) -> Scores:
    """A new code is one that the person has never had. For those, no ranking spends a guess on any other."""
    size = len(frequency)
    truth, seen = _marked(following, size), _marked(so_far, size)
    # Frequencies are at most 1: this year's codes come first, and the most frequent others fill the guesses left.
    repeat = 2 * _marked(codes, size) + frequency
    rankings = {"": logits, "_most_frequent": frequency}
    yield from _ranking_scores("next_year", {**rankings, "_repeat": repeat}, truth, torch.zeros_like(truth))
    yield from _ranking_scores("new_code", rankings, truth & ~seen, seen)


def _ranking_scores(
    task: str,
    rankings: Mapping[str, Tensor],
    truth: Tensor,
    skipped: Tensor,
    measures: tuple[str, ...] = ("precision", "recall"),
) -> Scores:
    counted = truth.any(dim=1)
    truth, skipped = truth[counted], skipped[counted]
    skipped[:, UNKNOWN] = True
    guesses, hits = guesses_for(truth.shape[1]), {}
    for suffix, ranking in rankings.items():
        candidates = (ranking[counted] if ranking.ndim == 2 else ranking).masked_fill(skipped, -torch.inf)
        hits[suffix] = truth.gather(1, candidates.topk(guesses).indices).sum(dim=1)
    out_of = {"precision": (~skipped).sum(dim=1).clamp(max=guesses), "recall": truth.sum(dim=1)}
    yield f"{task}_years", torch.ones(len(truth))
    for measure in measures:
        for suffix, found in hits.items():
            yield f"{task}_{measure}{suffix}", found / out_of[measure]


def _marked(sets: Sets, vocabulary_size: int) -> Tensor:
    marked = np.zeros((len(sets.lengths), vocabulary_size), dtype=bool)
    marked[sets.row, sets.token] = True
    marked[:, UNKNOWN] = False
    return torch.from_numpy(marked)
