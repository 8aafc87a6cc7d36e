"""What the network is asked in training: which diagnoses were hidden, and when new ones will come."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from phevec.histories import FollowUp, Histories, offsets_of, run_starts
from phevec.modeling.lineage import PHECODE
from phevec.modeling.methods.timeline.network import HAZARD_EDGES, Inputs, Targets
from phevec.modeling.methods.timeline.reading import DistinctCodes, Lineages, days_left_in_year, read
from phevec.modeling.vocabulary import Vocabulary

_YEAR = 365.25
_DEATH_GRACE_DAYS = 60
_HIDDEN_SHARES = (0.05, 0.5)


@dataclass(frozen=True)
class TrainingTasks:
    """The targets are the commonest phecodes, the categories of codes that have none, and last of all death."""

    vocabulary: Vocabulary
    tokens: np.ndarray
    target_of: np.ndarray
    """By token, or -1."""
    family_of: np.ndarray
    """By token. The codes of one family are hidden together, since each would give the others away."""

    @classmethod
    def of(cls, vocabulary: Vocabulary, most: int) -> Self:
        names = vocabulary.names
        lines = [[names[token] for token in vocabulary.lineage_of(name)] for name in names]
        mapped = {name for line in lines if line and line[-1].startswith(PHECODE) for name in line}
        is_target = [
            name.startswith(PHECODE) or (line == [name] and name not in mapped)
            for name, line in zip(names, lines, strict=True)
        ]
        eligible = 1 + np.flatnonzero(is_target[1:])
        commonest = eligible[np.argsort(-np.array(vocabulary.people)[eligible], kind="stable")[:most]]
        return cls.about(vocabulary, np.sort(commonest))

    @classmethod
    def about(cls, vocabulary: Vocabulary, tokens: np.ndarray) -> Self:
        target_of = np.full(len(vocabulary), -1)
        target_of[tokens] = np.arange(len(tokens))
        families = [name.partition(".")[0] for name in vocabulary.names]
        return cls(vocabulary, tokens, target_of, np.unique(families, return_inverse=True)[1])

    def __len__(self) -> int:
        return len(self.tokens) + 1

    def shares(self, people: int) -> torch.Tensor:
        return torch.from_numpy(np.append(np.array(self.vocabulary.people)[self.tokens] / people, 0.01)).float()

    def batches(
        self, everyone: Histories, size: int, coarse: float, random: np.random.Generator
    ) -> Iterator[tuple[Inputs, Targets]]:
        """Everyone once with codes hidden, and again up to a cut. `coarse` is as in `read`."""
        lineages = Lineages.of(self.vocabulary, everyone.names)
        for people in np.array_split(random.permutation(len(everyone)), -(-len(everyone) // size)):
            histories = everyone.take(people)
            rest, hidden = self._hide(_some_past(histories, random), lineages, random)
            past, future = self._cut(histories, lineages, random)
            targets = (
                torch.from_numpy(part.astype(np.float32) if part.dtype.kind == "f" else part)
                for part in (*hidden, *future)
            )
            yield read(_joined(rest, past), lineages, coarse, random), Targets(*targets)

    def _held(self, items: DistinctCodes, lineages: Lineages) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of an item and one of its targets, as the item and the cell."""
        token, lengths = lineages.tokens(items.code)
        item, target = np.repeat(np.arange(len(lengths)), lengths), self.target_of[token]
        return item[target >= 0], (items.person[item] * len(self) + target)[target >= 0]

    def _hide(
        self, histories: Histories, lineages: Lineages, random: np.random.Generator
    ) -> tuple[Histories, tuple[np.ndarray, ...]]:
        items = DistinctCodes.of(histories)
        item, cell = self._held(items, lineages)
        share = random.uniform(*_HIDDEN_SHARES, len(histories))
        person = items.person[item]
        families = person * len(self.family_of) + self.family_of[self.tokens[cell % len(self)]]
        _, first, family = np.unique(families, return_index=True, return_inverse=True)
        is_hidden = np.zeros(len(items.code), bool)
        is_hidden[item[(random.random(len(first)) < share[person[first]])[family]]] = True
        # Somebody who would be left with nothing keeps everything.
        is_hidden &= (np.bincount(items.person, ~is_hidden) > 0)[items.person]
        shown = np.unique(cell[~is_hidden[item]])
        death = np.arange(1, len(histories) + 1) * len(self) - 1
        answers = np.concatenate([shown, death]), np.setdiff1d(cell, shown), np.log(share / (1 - share))
        return histories.only(~is_hidden[items.of_event]), answers

    def _cut(
        self, whole: Histories, lineages: Lineages, random: np.random.Generator
    ) -> tuple[Histories, tuple[np.ndarray, ...]]:
        """Each history up to a random year's end, for those who were observed after it, and what followed."""
        first = whole.day[whole.offsets[:-1]]
        never = np.full(len(whole), np.inf)
        follow_up = whole.follow_up or FollowUp(never, first[:, None], whole.last_day[:, None], never, never)
        last = np.minimum(follow_up.end.max(axis=1), follow_up.death_day)
        source_ends = np.column_stack([follow_up.diagnoses_end, follow_up.deaths_end])
        last = np.minimum(last, source_ends.max(axis=1))
        # After the diagnoses end, a history would look healthier than the person was.
        latest_cut = np.minimum(last, follow_up.diagnoses_end)
        cut = (first + random.random(len(whole)) * np.maximum(latest_cut - first, 0)).astype(np.int64)
        year_end = cut + days_left_in_year(cut)
        # Where observation ends within that year, the day itself serves.
        cut = np.where((year_end < last) & (year_end <= latest_cut), year_end, cut)
        until = follow_up.observed_until(cut)
        dies = (until > cut) & (follow_up.death_day <= until + _DEATH_GRACE_DAYS)
        until = np.where(dies, follow_up.death_day, until)
        # A hospital stay alone is no follow-up: all its codes have one date.
        people = np.flatnonzero((until > cut) & (last - first > _DEATH_GRACE_DAYS))
        whole, cut, until, dies = whole.take(people), cut[people], until[people], dies[people]
        followed = (np.minimum(until[:, None], source_ends[people]) - cut[:, None]) / _YEAR
        followed = np.clip(followed, 0, HAZARD_EDGES[-1])

        items = DistinctCodes.of(whole)
        item, cell = self._held(items, lineages)
        order = np.lexsort((items.first_day[item], cell))
        order = order[run_starts(cell[order])]
        cell = np.concatenate([cell[order], (np.flatnonzero(dies) + 1) * len(self) - 1])
        years = (np.concatenate([items.first_day[item[order]], until[dies]]) - cut[cell // len(self)]) / _YEAR
        is_death = cell % len(self) == len(self) - 1
        is_seen = (years > 0) & (years <= followed[cell // len(self), is_death.astype(int)])

        past = whole.only(whole.day <= cut[whole.person])
        return past, (cell[years <= 0], cell[is_seen], years[is_seen], followed)


def _some_past(histories: Histories, random: np.random.Generator) -> Histories:
    """Half of the people up to one of their days, since vectors are asked of every year of a history."""
    event = histories.offsets[:-1] + (random.random(len(histories)) * histories.lengths).astype(np.int64)
    until = np.where(random.random(len(histories)) < 0.5, histories.day[event], histories.last_day)
    return histories.only(histories.day <= until[histories.person])


def _joined(first: Histories, second: Histories) -> Histories:
    def both(name: str) -> np.ndarray:
        return np.concatenate([getattr(first, name), getattr(second, name)])

    traits = {name: np.concatenate([values, second.traits[name]]) for name, values in first.traits.items()}
    return Histories(
        both("person_id"),
        both("birth_day"),
        traits,
        offsets_of(both("lengths")),
        both("day"),
        both("token"),
        first.names,
    )
