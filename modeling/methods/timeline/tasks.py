"""What the network is asked in training: which diagnoses were hidden, and when new ones will come."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from phevec.histories import FollowUp, Histories, run_starts
from phevec.modeling.lineage import PHECODE
from phevec.modeling.methods.timeline.network import HAZARD_EDGES, Inputs, Targets
from phevec.modeling.methods.timeline.reading import DistinctCodes, Lineages, days_left_in_year, read
from phevec.modeling.methods.timeline.results import Scales, features
from phevec.modeling.vocabulary import Vocabulary

_YEAR = 365.25
_DEATH_GRACE_DAYS = 60
_HIDDEN_SHARES = (0.05, 0.5)
_PHECODE_PRIORITY = 10
"""Where there are too many targets, thousands of drugs and procedures must not displace the diseases."""


@dataclass(frozen=True)
class TrainingTasks:
    """The targets are the commonest phecodes, the categories of codes that have none, and last of all death."""

    vocabulary: Vocabulary
    tokens: np.ndarray
    target_of: np.ndarray
    """By token, or -1."""
    family_of: np.ndarray
    """By token. The codes of one family are hidden together, since each would give the others away."""
    scales: Scales
    deaths_start: float = -np.inf
    """The day from which deaths were recorded."""

    @classmethod
    def of(cls, vocabulary: Vocabulary, most: int, scales: Scales) -> Self:
        names = vocabulary.names
        lines = [[names[token] for token in vocabulary.lineage_of(name)] for name in names]
        mapped = {name for line in lines if line and line[-1].startswith(PHECODE) for name in line}
        is_target = [
            name.startswith(PHECODE) or (line == [name] and name not in mapped)
            for name, line in zip(names, lines, strict=True)
        ]
        eligible = 1 + np.flatnonzero(is_target[1:])
        claims = np.array(vocabulary.people) * [_PHECODE_PRIORITY if name.startswith(PHECODE) else 1 for name in names]
        commonest = eligible[np.argsort(-claims[eligible], kind="stable")[:most]]
        return cls.about(vocabulary, np.sort(commonest), scales)

    @classmethod
    def about(cls, vocabulary: Vocabulary, tokens: np.ndarray, scales: Scales) -> Self:
        target_of = np.full(len(vocabulary), -1)
        target_of[tokens] = np.arange(len(tokens))
        families = [name.partition(".")[0] for name in vocabulary.names]
        return cls(vocabulary, tokens, target_of, np.unique(families, return_inverse=True)[1], scales)

    def __len__(self) -> int:
        return len(self.tokens) + 1

    def shares(self, people: int) -> torch.Tensor:
        return torch.from_numpy(np.append(np.array(self.vocabulary.people)[self.tokens] / people, 0.01)).float()

    def among(self, names: Sequence[str]) -> np.ndarray:
        """For each target, whether it is `death` or in the family of a phecode, if `names` have that."""
        families = {PHECODE + name.partition(".")[0] for name in names}
        own = [self.vocabulary.names[token].partition(".")[0] in families for token in self.tokens]
        return np.array([*own, "death" in names])

    def batches(
        self, everyone: Histories, size: int, coarse: float, random: np.random.Generator
    ) -> Iterator[tuple[Inputs, Targets]]:
        """Everyone once, up to a cut and with codes hidden. `coarse` is as in `read`."""
        lineages, tests = Lineages.of(self.vocabulary, everyone.names), len(self.scales)
        everyone = self.scales.scored(everyone, self.vocabulary)
        for people in np.array_split(random.permutation(len(everyone)), -(-len(everyone) // size)):
            whole = everyone.take(people)
            follow_up = whole.follow_up or _while_coded(whole)
            cut, now = _cuts(whole, follow_up, random)
            past = replace(whole.only(whole.day <= cut[whole.person]), index_day=now)
            rest, hidden = self._hide(past, lineages, random)
            taken, score = features(past, tests).transpose(2, 0, 1)[:2]
            answers = (*hidden, np.where(taken, score, np.nan), *self._future(whole, follow_up, cut, lineages))
            targets = (
                torch.from_numpy(part.astype(np.float32) if part.dtype.kind == "f" else part) for part in answers
            )
            yield read(rest, DistinctCodes.of(rest), lineages, tests, coarse, random), Targets(*targets)

    def held(self, items: DistinctCodes, lineages: Lineages) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of an item and one of its targets, as the item and the cell."""
        token, lengths = lineages.tokens(items.code)
        item, target = np.repeat(np.arange(len(lengths)), lengths), self.target_of[token]
        return item[target >= 0], (items.person[item] * len(self) + target)[target >= 0]

    def _hide(
        self, histories: Histories, lineages: Lineages, random: np.random.Generator
    ) -> tuple[Histories, tuple[np.ndarray, ...]]:
        items = DistinctCodes.of(histories)
        item, cell = self.held(items, lineages)
        share = random.uniform(*_HIDDEN_SHARES, len(histories))
        person = items.person[item]
        families = person * len(self.family_of) + self.family_of[self.tokens[cell % len(self)]]
        _, first, family = np.unique(families, return_index=True, return_inverse=True)
        is_hidden = np.zeros(len(items.code), bool)
        is_hidden[item[(random.random(len(first)) < share[person[first]])[family]]] = True
        # Somebody who would be left with nothing keeps everything.
        is_hidden &= (np.bincount(items.person, ~is_hidden) > 0)[items.person]
        shown = cell[~is_hidden[item]]
        death = np.arange(1, len(histories) + 1) * len(self) - 1
        answers = np.concatenate([shown, death]), _without(cell[is_hidden[item]], shown), np.log(share / (1 - share))
        return histories.only(~is_hidden[items.of_event]), answers

    def _future(
        self, whole: Histories, follow_up: FollowUp, cut: np.ndarray, lineages: Lineages
    ) -> tuple[np.ndarray, ...]:
        """Who was observed after their cut, and what followed."""
        until = follow_up.observed_until(cut)
        dies = (until > cut) & (follow_up.death_day <= until + _DEATH_GRACE_DAYS)
        until = np.where(dies, follow_up.death_day, until)
        source_ends = np.column_stack([follow_up.diagnoses_end, follow_up.deaths_end])
        followed = np.clip((np.minimum(until[:, None], source_ends) - cut[:, None]) / _YEAR, 0, HAZARD_EDGES[-1])
        # Whoever has a record from before deaths were recorded was bound to survive until then.
        followed[cut < self.deaths_start, 1] = 0
        # A hospital stay alone is no follow-up. After the diagnoses end, a history looks healthier than the person was.
        is_long = _last_observed(follow_up) - whole.day[whole.offsets[:-1]] > _DEATH_GRACE_DAYS
        people = np.flatnonzero(followed.any(axis=1) & is_long & (cut <= follow_up.diagnoses_end))
        whole, cut, until, dies, followed = whole.take(people), *(one[people] for one in (cut, until, dies, followed))

        items = DistinctCodes.of(whole)
        item, cell = self.held(items, lineages)
        order = np.lexsort((items.first_day[item], cell))
        order = order[run_starts(cell[order])]
        cell = np.concatenate([cell[order], (np.flatnonzero(dies) + 1) * len(self) - 1])
        years = (np.concatenate([items.first_day[item[order]], until[dies]]) - cut[cell // len(self)]) / _YEAR
        is_death = cell % len(self) == len(self) - 1
        is_seen = (years > 0) & (years <= followed[cell // len(self), is_death.astype(int)])
        return people, cell[years <= 0], cell[is_seen], years[is_seen], followed


def _cuts(whole: Histories, follow_up: FollowUp, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The day up to which each history is shown, and its index day.

    Vectors are asked for at a cohort's entry, at a year's end and at the record's end, so each gets a third.
    """
    count, first = len(whole), whole.day[whole.offsets[:-1]]
    last = _last_observed(follow_up)
    end = np.maximum(np.minimum(last, follow_up.diagnoses_end), first).astype(np.int64)
    at_event = whole.day[whole.offsets[:-1] + (random.random(count) * whole.lengths).astype(np.int64)]
    any_day = first + (random.random(count) * (end - first)).astype(np.int64)
    year_end = any_day + days_left_in_year(any_day)
    # Where observation ends within that year, the day itself serves.
    at_year_end = np.where((year_end < last) & (year_end <= end), year_end, any_day)
    cut = np.choose(random.integers(3, size=count), [at_event, at_year_end, np.maximum(end, whole.last_day)])
    # Stored vectors have no index date, and are seen from the last event.
    return cut, np.where(random.random(count) < 0.5, cut, first)


def _last_observed(follow_up: FollowUp) -> np.ndarray:
    sources_end = np.maximum(follow_up.diagnoses_end, follow_up.deaths_end)
    return np.minimum(np.minimum(follow_up.end.max(axis=1), follow_up.death_day), sources_end)


def _while_coded(histories: Histories) -> FollowUp:
    never = np.full(len(histories), np.inf)
    return FollowUp(never, histories.day[histories.offsets[:-1], None], histories.last_day[:, None], never, never)


def _without(cells: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As `np.setdiff1d`, whose hash table is several times slower than sorting."""
    both = np.sort(np.concatenate([2 * others, 2 * cells + 1]))
    both = both[run_starts(both // 2)]
    return both[both % 2 == 1] // 2
